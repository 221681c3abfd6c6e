//! Printing. A closed pipe ends the program quietly.

pub(crate) mod diff;
mod format;
mod page;
mod prefixed;
pub(crate) mod records;
pub(crate) mod resources;
mod steps;
mod time;

use std::fmt::{Arguments, Display};
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use drover_jobspec::Diagnostics;

pub(crate) use format::Format;
pub(crate) use page::Page;
pub(crate) use prefixed::Prefixed;
pub(crate) use steps::steps;
pub(crate) use time::{ago, date, time};

/// A longer cell does not widen its column, or one huge value would pad every line.
const WIDEST_COLUMN: usize = 1000;

/// Whether `-no-color` was given.
pub(crate) static NO_COLOR: AtomicBool = AtomicBool::new(false);

macro_rules! say {
    ($($format:tt)*) => { $crate::show::line(format_args!($($format)*)) };
}
/// A table's row, of cells of any types.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use {row, say};

pub(crate) fn bytes(bytes: &[u8]) {
    let mut out = std::io::stdout().lock();
    if let Err(error) = out.write_all(bytes).and_then(|()| out.flush()) {
        let is_unread = error.kind() == std::io::ErrorKind::BrokenPipe;
        if !is_unread {
            complain(format_args!("Error: cannot write the output: {error}"));
        }
        std::process::exit((!is_unread).into());
    }
}

pub(crate) fn line(text: Arguments<'_>) {
    bytes(format!("{text}\n").as_bytes());
}

pub(crate) fn complain(text: Arguments<'_>) {
    let _nobody_to_tell = writeln!(std::io::stderr(), "{text}");
}

pub(crate) fn diagnostics(found: &Diagnostics) {
    let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let is_coloured = std::io::stderr().is_terminal()
        && !NO_COLOR.load(Ordering::Relaxed)
        && ["NO_COLOR", "NOMAD_CLI_NO_COLOR"].into_iter().all(is_unset);
    if !found.is_empty() {
        complain(format_args!("{}", if is_coloured { found.colored() } else { found.to_string() }));
    }
}

/// Columns under `titles`, which are separated by `|`.
pub(crate) fn table(titles: &str, rows: impl IntoIterator<Item = Vec<String>>) {
    let mut rows: Vec<Vec<String>> =
        std::iter::once(titles.split('|').map(str::to_owned).collect()).chain(rows).collect();
    rows.iter_mut()
        .flatten()
        .filter(|cell| cell.is_empty())
        .for_each(|cell| cell.push_str("<none>"));
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .filter(|&width| width <= WIDEST_COLUMN)
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let lines = rows.iter().map(|row| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    });
    bytes(lines.collect::<String>().as_bytes());
}

/// `Name = value` lines.
pub(crate) fn fields(fields: &[(&str, &dyn Display)]) {
    let widths = fields.iter().map(|(name, _)| name.chars().count());
    let width = widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0);
    for (name, value) in fields {
        let value = value.to_string();
        say!("{name:width$} = {}", if value.is_empty() { "<none>" } else { &value });
    }
}

/// Like [`fields`], for a map of labels.
pub(crate) fn labels<'a>(labels: impl IntoIterator<Item = (&'a String, impl Display)>) {
    let labels: Vec<_> = labels.into_iter().collect();
    fields(&labels.iter().map(|(name, value)| (name.as_str(), value as _)).collect::<Vec<_>>());
}

/// A JSON value as a person reads it.
pub(crate) fn cell(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        serde_json::Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// Prints the fields of `record` named by `titles` (ignoring spaces), and then `more`.
pub(crate) fn record(record: &serde_json::Value, titles: &str, more: &[(&str, String)]) {
    let own: Vec<(&str, String)> =
        titles.split('|').map(|title| (title, cell(&record[title.replace(' ', "")]))).collect();
    fields(&own.iter().chain(more).map(|(title, value)| (*title, value as _)).collect::<Vec<_>>());
}

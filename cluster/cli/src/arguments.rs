//! Nomad's flags take one dash, and its switches take `=true` and `=false`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use clap::Command;

/// Rewrites such arguments to those that clap reads.
pub(crate) fn with_two_dashes(
    root: &Command,
    mut given: impl Iterator<Item = OsString>,
) -> Vec<OsString> {
    let mut command = Cow::Borrowed(root);
    let mut rewritten = Vec::from_iter(given.next());
    let mut given = given.peekable();
    // To Nomad's users, and so under a link of that name, `init` is short for `job init`.
    let is_nomad = rewritten.first().is_some_and(|name| Path::new(name).ends_with("nomad"));
    let job = (is_nomad && given.peek().is_some_and(|word| word == "init")).then(|| "job".into());
    let mut given = job.into_iter().chain(given);
    let mut words = 0;
    while let Some(argument) = given.next() {
        let text = argument.to_str().unwrap_or_default();
        let flag = text
            .strip_prefix("--")
            .or(text.strip_prefix('-'))
            .filter(|flag| flag.starts_with(char::is_alphabetic));
        let Some(flag) = flag else {
            words += 1;
            if let Cow::Borrowed(outer) = command
                && let Some(inner) = outer.find_subcommand(text)
            {
                command = with_flags(inner);
                words = 0;
            }
            // Once a command for a task has begun, the flags are that command's.
            let is_last_flag = text == "--"
                || command
                    .get_positionals()
                    .position(clap::Arg::is_trailing_var_arg_set)
                    .is_some_and(|position| words > position);
            rewritten.push(argument);
            rewritten.extend(given.by_ref().take(if is_last_flag { usize::MAX } else { 0 }));
            continue;
        };
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let is_named = |known: &&clap::Arg| {
            known.get_long() == Some(name)
                || known.get_short().is_some_and(|letter| name.chars().eq([letter]))
        };
        let known = command.get_arguments().chain(root.get_arguments()).find(is_named);
        let mut flag =
            OsString::from(format!("{}{name}", if name.len() == 1 { "-" } else { "--" }));
        match (
            known.map(|known| known.get_action().takes_values() && !known.is_require_equals_set()),
            value,
        ) {
            (Some(true), None) => {
                flag.extend(given.next().iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]))
            }
            (Some(false), Some("true" | "false"))
                if known.is_some_and(|known| !known.get_action().takes_values()) =>
            {
                rewritten.extend((value == Some("true")).then_some(flag));
                continue;
            }
            (_, Some(value)) => flag.push(format!("={value}")),
            (_, None) => {}
        }
        rewritten.push(flag);
    }
    rewritten
}

/// A command gets its flags only when it is built, since building them all would take 2 ms.
fn with_flags(command: &Command) -> Cow<'_, Command> {
    if command.has_subcommands() {
        return Cow::Borrowed(command);
    }
    let mut command = command.clone();
    command.build();
    Cow::Owned(command)
}

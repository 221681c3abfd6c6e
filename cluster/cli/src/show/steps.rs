//! A pipeline's steps, as a tree with a bar for the time that each has run.

use drover_model::{GroupProgress, Timestamp};

use super::{row, table, time};

const BAR_WIDTH: usize = 20;
/// A step that is deeper is drawn at this depth, so that a long chain fits the screen.
const DEEPEST: usize = 6;

pub(crate) fn steps(groups: &[GroupProgress], now: Timestamp) {
    let span = |it: &GroupProgress| Some((it.start?, it.end.unwrap_or(now)));
    let first = groups.iter().filter_map(span).map(|(start, _)| start).min().unwrap_or(now);
    let last = groups.iter().filter_map(span).map(|(_, end)| end).max().unwrap_or(now);
    let column = |time: Timestamp| {
        let seconds = |time: Timestamp| (time - first).as_duration().as_secs_f64();
        ((seconds(time) / seconds(last).max(1e-9) * BAR_WIDTH as f64) as usize).min(BAR_WIDTH - 1)
    };
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let rows = groups.iter().map(|it| {
        let branch = match it.depth.min(DEEPEST) {
            0 => String::new(),
            depth => format!("{}└ ", "  ".repeat(depth - 1)),
        };
        let columns = span(it).map(|(start, end)| column(start)..=column(end));
        let is_filled = |at: usize| columns.as_ref().is_some_and(|all| all.contains(&at));
        row![
            format!("{branch}{}", it.group),
            or_dash(it.after.join(",")),
            it.state,
            format!("{}/{}", it.done, it.wanted),
            or_dash(it.start.map(time).unwrap_or_default()),
            or_dash(
                span(it).map(|(from, to)| (to - from).rounded().to_string()).unwrap_or_default()
            ),
            String::from_iter((0..BAR_WIDTH).map(|at| if is_filled(at) { '█' } else { '·' }))
        ]
    });
    table("Step|After|State|Done|Started|Took|Timeline", rows);
}

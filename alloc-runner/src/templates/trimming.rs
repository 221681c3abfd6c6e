//! Keeps the engine's lexer from trimming more than Go's does.
//!
//! It takes any of Unicode's spaces for one, and it trims after `{{- /* note */}}` as well as before.

use super::balance::after_action;

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// `text` with an action that prints nothing wherever trimming must stop. Its lines stay the same.
pub(super) fn guarded(text: &str, left: &str, right: &str) -> String {
    let guard = format!("{left}\"\"{right}");
    let mut out = String::new();
    let mut rest = text;
    let mut trims_start = false;
    loop {
        let (plain, inner) = rest.split_once(left).unwrap_or((rest, ""));
        let trims_end = inner.strip_prefix('-').is_some_and(|after| after.starts_with(SPACES));
        let after_start = if trims_start { plain.trim_start_matches(SPACES) } else { plain };
        let kept = if trims_end { after_start.trim_end_matches(SPACES) } else { after_start };
        out += &plain[..plain.len() - after_start.len()];
        out += if trims_start && kept.starts_with(char::is_whitespace) { &guard } else { "" };
        out += kept;
        out += if trims_end && kept.ends_with(char::is_whitespace) { &guard } else { "" };
        out += &after_start[kept.len()..];

        let start = inner[usize::from(trims_end)..].trim_start();
        let Ok(Some(after)) = after_action(start, right) else { return out + &rest[plain.len()..] };
        let action = &rest[plain.len()..rest.len() - after.len()];
        let mark = action[..action.len() - right.len()].strip_suffix('-');
        trims_start = mark.is_some_and(|before| before.ends_with(SPACES));
        out += action;
        out += if start.starts_with("/*") && trims_end && !trims_start { &guard } else { "" };
        rest = after;
    }
}

//! Keeps the engine's lexer from trimming more than Go's does.
//!
//! It takes any of Unicode's spaces for one, and it trims after `{{- /* note */}}` as well as before.

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// `text` with an action that prints nothing wherever trimming must stop. Its lines stay the same.
pub(super) fn guarded(text: &str, left: &str, right: &str) -> String {
    let guard = format!("{left}\"\"{right}");
    let mut out = String::new();
    let (mut rest, mut trims_start) = (text, false);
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
        let Some(after) = after_action(start, right) else { return out + &rest[plain.len()..] };
        let action = &rest[plain.len()..rest.len() - after.len()];
        let mark = action[..action.len() - right.len()].strip_suffix('-');
        trims_start = mark.is_some_and(|before| before.ends_with(SPACES));
        out += action;
        out += if start.starts_with("/*") && trims_end && !trims_start { &guard } else { "" };
        rest = after;
    }
}

/// What follows the action or the comment whose content `rest` begins with. `None` if it has no end.
fn after_action<'a>(mut rest: &'a str, right: &str) -> Option<&'a str> {
    if let Some(comment) = rest.strip_prefix("/*") {
        return Some(comment.split_once("*/")?.1.split_once(right)?.1);
    }
    let mut open_quote = None;
    while open_quote.is_some() || !rest.starts_with(right) {
        let mut letters = rest.chars();
        match (open_quote, letters.next()?) {
            (Some('"' | '\''), '\\') => _ = letters.next(),
            (Some(quote), letter) if quote == letter => open_quote = None,
            (None, quote @ ('"' | '\'' | '`')) => open_quote = Some(quote),
            _ => {}
        }
        rest = letters.as_str();
    }
    rest.strip_prefix(right)
}

//! Finds where a quote, a comment or a block is left open. The engine's parser tells only where the text ends.

use super::syntax::Mistake;

/// The first of those mistakes, or an `end` or an `else` that has no block.
pub(super) fn check(text: &str, left: &str, right: &str) -> Result<(), Mistake> {
    let mistake = |rest: &str, message: &str| Mistake {
        line: 1 + text[..text.len() - rest.len()].matches('\n').count(),
        message: message.to_owned(),
    };
    let mut rest = text;
    let mut open = Vec::new();
    while let Some((_, inner)) = rest.split_once(left) {
        let trimmed =
            inner.strip_prefix('-').filter(|after| after.starts_with(char::is_whitespace));
        let action = trimmed.unwrap_or(inner).trim_start();
        let after = after_action(action, right).map_err(|(at, message)| mistake(at, message))?;
        // The parser does name an action that is left open.
        let Some(after) = after else { return Ok(()) };
        let word = action[..action.len() - after.len() - right.len()]
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next();
        match word.unwrap_or_default() {
            word @ ("if" | "range" | "with" | "define" | "block") => open.push((action, word)),
            word @ ("end" | "else") if open.is_empty() => {
                return Err(mistake(action, &format!("this `{word}` has no block")));
            }
            "end" => drop(open.pop()),
            _ => {}
        }
        rest = after;
    }
    open.pop().map_or(Ok(()), |(action, word)| {
        Err(mistake(action, &format!("an `end` is missing for this `{word}`")))
    })
}

/// What follows the action or the comment whose content `rest` begins with. `None` if it has no end.
///
/// An error is the text from a quote or a comment that is not closed, and what is wrong.
pub(super) fn after_action<'a>(
    mut rest: &'a str,
    right: &str,
) -> Result<Option<&'a str>, (&'a str, &'static str)> {
    if let Some(comment) = rest.strip_prefix("/*") {
        let (_, after) = comment.split_once("*/").ok_or((rest, "this comment is not closed"))?;
        return Ok(after.split_once(right).map(|(_, after)| after));
    }
    let mut open_quote = None;
    while open_quote.is_some() || !rest.starts_with(right) {
        let mut letters = rest.chars();
        match (open_quote, letters.next()) {
            (Some(('`', at)), None) => return Err((at, "this raw string is not closed")),
            (Some(('"' | '\'', at)), None | Some('\n')) => {
                return Err((at, "this quote is not closed on its line"));
            }
            (_, None) => return Ok(None),
            (Some(('"' | '\'', _)), Some('\\')) => _ = letters.next(),
            (Some((quote, _)), Some(letter)) if quote == letter => open_quote = None,
            (None, Some(quote @ ('"' | '\'' | '`'))) => open_quote = Some((quote, rest)),
            _ => {}
        }
        rest = letters.as_str();
    }
    Ok(rest.strip_prefix(right))
}

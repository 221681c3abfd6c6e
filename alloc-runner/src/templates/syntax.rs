//! From text to trees. The engine's parser forgives too much and recurses without bound on `else if`.

use std::collections::BTreeMap;
use std::fmt;

use gotmpl::TemplateError;
use gotmpl::parse::{ListNode, Node, Parser};

use super::limits::DEEPEST;

/// The name of the tree that is rendered.
pub(super) const MAIN: &str = "\0";
/// Each is a level of the parser's recursion, if they are in one chain.
const MOST_ELSE_IFS: usize = 4096;
/// Put after the text. The parser stops without a word at an `end` too many, and takes the end of
/// the text for any that is missing; either way this is then not the last of the main tree.
const END_MARK: char = '\u{FFFF}';

#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) line: usize,
    pub(super) message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl Mistake {
    pub(super) fn too_deep(line: usize) -> Self {
        Self { line, message: format!("it is nested more than {DEEPEST} levels deep") }
    }

    fn from_parser(error: TemplateError) -> Self {
        match error {
            // Only its own limit on nesting, which is above ours, comes with no line.
            TemplateError::Parse { line: 0, .. } => Self::too_deep(1),
            TemplateError::Parse { line, message, .. }
            | TemplateError::Lex { line, message, .. } => Self { line, message },
            other => Self { line: 1, message: other.to_string() },
        }
    }
}

/// The main tree and those that it defines. This needs a deep stack.
pub(super) fn trees(
    text: &str,
    left: &str,
    right: &str,
) -> Result<BTreeMap<String, ListNode>, Mistake> {
    let is_chained = |after: &&str| ["if", "with"].iter().any(|word| after.starts_with(word));
    if text.split("else").skip(1).map(str::trim_start).filter(is_chained).count() > MOST_ELSE_IFS {
        let message = format!("it has more than {MOST_ELSE_IFS} of `else if` and `else with`");
        return Err(Mistake { line: 1, message });
    }
    let parse = |text: &str| Parser::new(text, left, right).and_then(Parser::parse);
    // Without the mark, an action that is left open is called that.
    let (mut main, defined) = parse(&format!("{text}{END_MARK}"))
        .map_err(|error| Mistake::from_parser(parse(text).err().unwrap_or(error)))?;
    match main.nodes.last_mut() {
        Some(Node::Text(last)) if last.text.ends_with(END_MARK) => {
            last.text = last.text[..last.text.len() - END_MARK.len_utf8()].into();
        }
        _ => {
            let message = "an `end` is missing, or an `end` or an `else` has no block".into();
            return Err(Mistake { line: text.lines().count().max(1), message });
        }
    }
    let mut trees = BTreeMap::from([(MAIN.to_owned(), main)]);
    for part in defined {
        // One that holds only spaces gives way to another of its name.
        if trees.get(part.name.as_str()).is_none_or(ListNode::is_empty_tree) {
            trees.insert(part.name.into(), part.body);
        } else if !part.body.is_empty_tree() {
            let message = format!("the template {:?} is defined twice", part.name.as_str());
            return Err(Mistake { line: part.pos.line, message });
        }
    }
    Ok(trees)
}

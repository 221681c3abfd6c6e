//! From text to hcl-rs's syntax tree.

mod adapt;
mod scan;

use hcl::edit::expr::Expression;
use hcl::edit::parser;
use hcl::edit::structure::Body;

pub(crate) use scan::{Kind, Token, scan};

use crate::Limits;
use crate::limits::too_deep;
use crate::problem::Problem;
use crate::source::Source;

pub(crate) fn parse_body(source: &Source, limits: &Limits) -> Result<Body, Problem> {
    parser::parse_body(&prepare(source, limits, true)?)
        .map_err(|error| explain(&error, &source.text))
}

pub(crate) fn parse_expression(source: &Source, limits: &Limits) -> Result<Expression, Problem> {
    parser::parse_expr(prepare(source, limits, false)?.trim_end())
        .map_err(|error| explain(&error, &source.text))
}

fn prepare(source: &Source, limits: &Limits, is_body: bool) -> Result<String, Problem> {
    let tokens = scan(&source.text, limits)?;
    let adapted = adapt::adapt(&source.text, &tokens, is_body)?;
    source.require_utf8(|offset| adapted.as_bytes()[offset] == b' ')?;
    Ok(adapted)
}

fn explain(error: &parser::Error, text: &str) -> Problem {
    let at = text.floor_char_boundary(error.location().offset());
    let rest = &text[at..];
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len()).max(1);
    let starts_line = text[..at].rsplit('\n').next().is_some_and(|before| before.trim().is_empty());
    let problem = match error.message() {
        message if message.contains("nesting depth") => too_deep(),
        message if message.contains("redefined attribute") => Problem::new(format!(
            "`{}` is set more than once",
            rest.get(..word).unwrap_or_default()
        )),
        _ if rest.starts_with('"') && starts_line => {
            Problem::new("the name of an argument cannot be quoted")
                .help("drop the quotes, or write a map, as in `meta = { \"a.b\" = 1 }`")
        }
        _ if rest.starts_with('\'') => Problem::new("a string needs double quotes"),
        message if rest.starts_with(':') && message.contains('}') => {
            Problem::new(message).help("to leave a `${...}` for the shell, write `$${...}`")
        }
        message => Problem::new(message.replace("`\n`", "a new line")),
    };
    problem.at(at..at + word)
}

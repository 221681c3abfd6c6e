//! Rewrites the few forms that hcl-rs reads otherwise than HashiCorp's HCL does.
//!
//! Every byte keeps its offset, so spans hold for the original text, which is where the evaluator
//! looks to see what was written.
//!
//! - Comments, and line ends that mean nothing, become spaces: hcl-rs refuses some of them.
//! - `<<-` loses its dash: hcl-rs removes other indentation than HCL does.
//! - A heredoc gets another marker if one of its lines merely starts with its own.
//! - An object becomes a list of keys and values if it repeats a key, which hcl-rs refuses, or
//!   has many, for which hcl-rs takes quadratic time.

use super::{Kind, Token};
use crate::problem::{Problem, Span};

const MOST_KEYS: usize = 64;

/// What a pair of brackets holds.
enum Frame<'a> {
    Body { in_argument: bool },
    Object(Object<'a>),
    Expression,
}

#[derive(Default)]
struct Object<'a> {
    open: usize,
    /// The first token of each key.
    keys: Vec<&'a str>,
    separators: Vec<usize>,
    place: Place,
    /// The `?`s whose `:` is still to come.
    conditions: usize,
    malformed: Option<Span>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    BetweenItems,
    Key,
    Value,
}

impl<'a> Object<'a> {
    fn see(&mut self, text: &'a str, span: Span) {
        match (text, self.place) {
            ("\n", Place::BetweenItems) => {}
            ("?", _) => self.conditions += 1,
            (":", _) if self.conditions > 0 => self.conditions -= 1,
            ("=" | ":", Place::Key) => self.separate(span, Place::Value),
            ("\n" | ",", Place::Value) => self.separate(span, Place::BetweenItems),
            ("\n" | "," | "=" | ":", _) => drop(self.malformed.get_or_insert(span)),
            (_, Place::BetweenItems) => {
                self.keys.push(text);
                self.place = Place::Key;
            }
            _ => {}
        }
    }

    fn separate(&mut self, span: Span, next: Place) {
        self.separators.push(span.start);
        self.place = next;
    }

    fn close(self, at: usize, out: &mut [u8]) -> Result<(), Problem> {
        let repeats = || {
            self.keys.iter().enumerate().any(|(position, key)| self.keys[..position].contains(key))
        };
        if self.keys.len() <= MOST_KEYS && !repeats() {
            return Ok(());
        }
        if let Some(span) = self.malformed.or((self.place == Place::Key).then_some(at..at + 1)) {
            return Err(Problem::new(
                "an object's items are `key = value`, parted by commas or lines",
            )
            .at(span));
        }
        out[self.open] = b'[';
        out[at] = b']';
        self.separators.into_iter().for_each(|separator| out[separator] = b',');
        Ok(())
    }
}

pub(super) fn adapt(text: &str, tokens: &[Token], is_body: bool) -> Result<String, Problem> {
    let mut out = text.as_bytes().to_vec();
    let mut frame = if is_body { Frame::Body { in_argument: false } } else { Frame::Expression };
    let mut outer = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let span = token.span();
        let written = &text[token.span()];
        match (token.kind, &mut frame) {
            (Kind::Comment, _) | (Kind::Newline, Frame::Expression) => out[span.clone()].fill(b' '),
            (Kind::Close, _) => {
                let closed =
                    std::mem::replace(&mut frame, outer.pop().unwrap_or(Frame::Expression));
                if let Frame::Object(object) = closed {
                    object.close(span.start, &mut out)?;
                }
            }
            (Kind::Newline, Frame::Body { in_argument }) => *in_argument = false,
            (_, Frame::Body { in_argument }) => *in_argument |= written == "=",
            (_, Frame::Object(object)) => object.see(written, span.clone()),
            (_, Frame::Expression) => {}
        }
        if token.kind == Kind::Heredoc {
            adapt_heredoc(written, &mut out[span]);
        } else if token.kind == Kind::Open {
            let mut next = tokens[position + 1..]
                .iter()
                .filter(|next| !matches!(next.kind, Kind::Comment | Kind::Newline));
            let inner = match (written, &frame) {
                ("{", Frame::Body { in_argument: false }) => Frame::Body { in_argument: false },
                ("{", _) if next.next().is_none_or(|next| &text[next.span()] != "for") => {
                    Frame::Object(Object { open: span.start, ..Object::default() })
                }
                _ => Frame::Expression,
            };
            outer.push(std::mem::replace(&mut frame, inner));
        }
    }
    // Only whole tokens were replaced, and by ASCII.
    Ok(String::from_utf8(out).unwrap_or_default())
}

fn adapt_heredoc(written: &str, out: &mut [u8]) {
    let indented = written.starts_with("<<-");
    if indented {
        out[..3].copy_from_slice(b" <<");
    }
    let start = if indented { 3 } else { 2 };
    let Some((marker, content)) = written[start..].split_once('\n') else { return };
    let starts_a_line = |marker: &str| {
        content.lines().rev().skip(1).any(|line| line.trim_start().starts_with(marker))
    };
    if !starts_a_line(marker) {
        return;
    }
    let mut others = ('A'..='Z').rev().map(|letter| letter.to_string().repeat(marker.len()));
    if let Some(other) = others.find(|other| !starts_a_line(other)) {
        out[start..start + other.len()].copy_from_slice(other.as_bytes());
        out[written.len() - other.len()..].copy_from_slice(other.as_bytes());
    }
}

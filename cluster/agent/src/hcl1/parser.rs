//! Reads HCL1 and JSON, which differ in little but their punctuation.
//!
//! hcl-rs reads only HCL2, which has no quoted keys and gives `${` a meaning.

use std::ops::Range;
use std::rc::Rc;

use drover_model::{Diagnostic, Location};

const MAX_DEPTH: usize = 64;

pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
}

pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) value: Value,
    pub(crate) source: Rc<Source>,
    pub(crate) span: Range<usize>,
}

pub(crate) enum Value {
    Null,
    /// A string, a number or a Boolean. Its reader decides which it must be.
    Text(String),
    List(Vec<Value>),
    Block(Vec<Entry>),
}

impl Entry {
    pub(crate) fn location(&self) -> Location {
        Location::in_source(&self.source.name, &self.source.text, self.span.clone())
    }
}

type Parsed<T> = Result<T, Box<Diagnostic>>;

pub(crate) fn parse(source: &Rc<Source>) -> Parsed<Vec<Entry>> {
    let mut parser = Parser { source, at: 0, depth: 0 };
    let is_json = parser.eat('{')?;
    let entries = parser.entries(is_json.then_some(0))?;
    match parser.peek()? {
        None => Ok(entries),
        Some(_) => Err(parser.problem(parser.at, "nothing may follow here")),
    }
}

struct Parser<'a> {
    source: &'a Rc<Source>,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.source.text[self.at..]
    }

    fn problem(&self, at: usize, message: &str) -> Box<Diagnostic> {
        Box::new(Diagnostic::error(message).located(Location::in_source(
            &self.source.name,
            &self.source.text,
            at..at,
        )))
    }

    /// The next character that is no space and in no comment.
    fn peek(&mut self) -> Parsed<Option<char>> {
        loop {
            let rest = self.rest().trim_start();
            self.at = self.source.text.len() - rest.len();
            if rest.starts_with('#') || rest.starts_with("//") {
                self.at += rest.find('\n').unwrap_or(rest.len());
            } else if let Some(comment) = rest.strip_prefix("/*") {
                self.at += 4 + comment
                    .find("*/")
                    .ok_or_else(|| self.problem(self.at, "this comment is not closed"))?;
            } else {
                return Ok(rest.chars().next());
            }
        }
    }

    fn eat(&mut self, wanted: char) -> Parsed<bool> {
        let is_there = self.peek()? == Some(wanted);
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    /// Up to the brace that closes the one at `opened`, or to the end.
    fn entries(&mut self, opened: Option<usize>) -> Parsed<Vec<Entry>> {
        let mut entries = Vec::new();
        loop {
            match (self.peek()?, opened) {
                (None, None) => return Ok(entries),
                (None, Some(opened)) => {
                    return Err(self.problem(opened, "this block is not closed"));
                }
                (Some('}'), Some(_)) => return self.eat('}').map(|_| entries),
                _ => entries.push(self.entry()?),
            }
            self.eat(',')?;
        }
    }

    /// `key = value`, `key { ... }` or `key "label" { ... }`.
    fn entry(&mut self) -> Parsed<Entry> {
        let start = self.at;
        let key = if self.rest().starts_with('"') {
            self.string()?
        } else {
            self.word("expected the name of a setting")?.to_owned()
        };
        let span = start..self.at;
        let is_assigned = self.eat('=')? || self.eat(':')?;
        let is_on_its_line = !self.source.text[span.end..self.at].contains('\n');
        let value = match self.peek()? {
            next if is_assigned || next == Some('{') => self.nested(Self::value)?,
            Some(next) if is_on_its_line && (next == '"' || next.is_alphabetic()) => match self
                .nested(Self::entry)
            {
                Ok(label @ Entry { value: Value::Block(_), .. }) => Value::Block(vec![label]),
                Err(inner)
                    if !inner.message.starts_with("expected `=`")
                        || inner.location.as_ref().is_some_and(|at| {
                            self.source.text[start..at.span.start].contains('{')
                        }) =>
                {
                    return Err(inner);
                }
                _ => {
                    return Err(self.problem(start, &format!("expected `=` or `{{` after `{key}`")));
                }
            },
            _ => return Err(self.problem(start, &format!("expected `=` or `{{` after `{key}`"))),
        };
        Ok(Entry { key, value, source: Rc::clone(self.source), span })
    }

    fn nested<T>(&mut self, read: fn(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let read = if self.depth > MAX_DEPTH {
            Err(self.problem(self.at, "nesting is limited to 64 levels"))
        } else {
            read(self)
        };
        self.depth -= 1;
        read
    }

    fn value(&mut self) -> Parsed<Value> {
        let next = self.peek()?;
        let start = self.at;
        if self.eat('{')? {
            return self.entries(Some(start)).map(Value::Block);
        } else if self.eat('[')? {
            let mut items = Vec::new();
            while !self.eat(']')? {
                items.push(self.nested(Self::value)?);
                if !self.eat(',')? && self.peek()? != Some(']') {
                    return Err(self.problem(self.at, "expected `,` or `]`"));
                }
            }
            return Ok(Value::List(items));
        }
        match next {
            Some('"') => self.string().map(Value::Text),
            Some('<') => self.heredoc().map(Value::Text),
            _ => match self.word("expected a value")? {
                "null" => Ok(Value::Null),
                word if matches!(word, "true" | "false") || word.parse::<f64>().is_ok() => {
                    Ok(Value::Text(word.to_owned()))
                }
                // It is not quoted back, since it may be a secret.
                _ => Err(self.problem(start, "text needs quotes")),
            },
        }
    }

    fn word(&mut self, otherwise: &str) -> Parsed<&'a str> {
        let rest = self.rest();
        let length = rest
            .find(|next: char| !next.is_alphanumeric() && !"_-.+".contains(next))
            .unwrap_or(rest.len());
        self.at += length;
        if length == 0 { Err(self.problem(self.at, otherwise)) } else { Ok(&rest[..length]) }
    }

    fn string(&mut self) -> Parsed<String> {
        let mut strings = serde_json::Deserializer::from_str(self.rest()).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).ok_or_else(|| {
            self.problem(self.at, "this string is not closed, or has a wrong `\\` escape")
        })?;
        self.at += strings.byte_offset();
        Ok(text)
    }

    fn heredoc(&mut self) -> Parsed<String> {
        let start = self.at;
        let mut lines = self.rest().split_inclusive('\n');
        let mut body = Vec::new();
        let first = lines.next().unwrap_or_default();
        let marker =
            first.strip_prefix("<<").ok_or_else(|| self.problem(start, "expected a value"))?;
        self.at += first.len();
        for line in lines {
            self.at += line.len();
            if line.trim() == marker.trim_start_matches('-').trim() {
                // After `<<-`, the lines lose the end marker's indentation if all of them have it.
                let indent = &line[..line.len() - line.trim_start().len()];
                let is_indented = marker.starts_with('-')
                    && body.iter().all(|line: &&str| line.starts_with(indent));
                let skipped = if is_indented { indent.len() } else { 0 };
                return Ok(body.iter().flat_map(|line| [&line[skipped..], "\n"]).collect());
            }
            body.push(line.trim_end_matches(['\r', '\n']));
        }
        Err(self.problem(start, "this heredoc is not closed"))
    }
}

//! Splits HCL into tokens, which bounds its size before a tree is built and feeds the formatter.

use crate::Limits;
use crate::limits::{MAX_DEPTH, too_deep};
use crate::problem::{Problem, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    Number,
    Quoted,
    Heredoc,
    Comment,
    Newline,
    /// A bracket of any shape, or the `${` or `%{` of a template.
    Open,
    Close,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub(crate) kind: Kind,
    /// Whether it is within a string or heredoc, whose own token follows those of its parts.
    pub(crate) in_template: bool,
    start: u32,
    end: u32,
}

impl Token {
    pub(crate) fn span(self) -> Span {
        self.start as usize..self.end as usize
    }
}

pub(crate) fn scan(text: &str, limits: &Limits) -> Result<Vec<Token>, Problem> {
    let tokens = Vec::with_capacity(text.len() / 8);
    let mut scanner = Scanner { text, limits, tokens, at: 0, depth: 0, templates: 0, values: 0 };
    scanner.code(None)?;
    Ok(scanner.tokens)
}

struct Scanner<'a> {
    text: &'a str,
    limits: &'a Limits,
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
    templates: usize,
    values: usize,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-') || !c.is_ascii()
}

fn run(text: &str, wanted: impl Fn(char) -> bool) -> usize {
    text.find(|c| !wanted(c)).unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let digits = |from: usize| run(&text[from..], |c| c.is_ascii_digit());
    let mut end = digits(0);
    for marks in [&["."][..], &["e+", "e-", "E+", "E-", "e", "E"]] {
        if let Some(mark) = marks.iter().find(|mark| text[end..].starts_with(**mark))
            && digits(end + mark.len()) > 0
        {
            end += mark.len() + digits(end + mark.len());
        }
    }
    end
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn push(&mut self, kind: Kind, start: usize) -> Result<(), Problem> {
        self.tokens.push(Token {
            kind,
            in_template: self.templates > 0,
            start: start as u32,
            end: self.at as u32,
        });
        self.values += usize::from(!matches!(
            kind,
            Kind::Comment | Kind::Newline | Kind::Close | Kind::Symbol
        ));
        if self.values > self.limits.values {
            return Err(self.limits.too_many_values().at(start..self.at));
        }
        Ok(())
    }

    fn take(&mut self, kind: Kind, length: usize) -> Result<(), Problem> {
        self.at += length;
        self.push(kind, self.at - length)
    }

    /// Scans up to and including the bracket that closes `open`, or else to the end.
    fn code(&mut self, open: Option<(Span, u8)>) -> Result<(), Problem> {
        loop {
            let rest = self.rest();
            let here = self.at..self.at + 1;
            match rest.as_bytes() {
                [] => {
                    let Some((span, _)) = open else { return Ok(()) };
                    return Err(Problem::new(format!(
                        "this `{}` is never closed",
                        &self.text[span.clone()]
                    ))
                    .at(span));
                }
                [b' ' | b'\t' | b'\r', ..] => self.at += 1,
                [b'\n', ..] => self.take(Kind::Newline, 1)?,
                [b'#', ..] | [b'/', b'/', ..] => {
                    self.take(Kind::Comment, rest.find('\n').unwrap_or(rest.len()))?
                }
                [b'/', b'*', ..] => {
                    let unclosed = || Problem::new("this comment is never closed").at(here);
                    self.take(Kind::Comment, rest[2..].find("*/").ok_or_else(unclosed)? + 4)?;
                }
                [b'"', ..] => self.quoted()?,
                [b'<', b'<', ..] => self.heredoc()?,
                [b'{', ..] => self.bracket(1, b'}')?,
                [b'[', ..] => self.bracket(1, b']')?,
                [b'(', ..] => self.bracket(1, b')')?,
                &[found @ (b'}' | b']' | b')'), ..] => {
                    let message = match open {
                        Some((_, closer)) if closer == found => return self.take(Kind::Close, 1),
                        Some((span, closer)) => {
                            let line = self.text[..span.start].matches('\n').count() + 1;
                            format!(
                                "expected `{}` to close the `{}` on line {line}",
                                closer as char, &self.text[span]
                            )
                        }
                        None => format!("this `{}` closes nothing", found as char),
                    };
                    return Err(Problem::new(message).at(here));
                }
                [b'0'..=b'9', ..] => self.take(Kind::Number, number_length(rest))?,
                [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.., ..] => {
                    self.take(Kind::Word, run(rest, is_word))?
                }
                [b'.', b'.', b'.', ..] => self.take(Kind::Symbol, 3)?,
                [b'=' | b'!' | b'<' | b'>', b'=', ..] | [b'=', b'>', ..] => {
                    self.take(Kind::Symbol, 2)?
                }
                [first @ (b'&' | b'|' | b':'), second, ..] if first == second => {
                    self.take(Kind::Symbol, 2)?
                }
                _ => self.take(Kind::Symbol, 1)?,
            }
        }
    }

    fn bracket(&mut self, length: usize, closer: u8) -> Result<(), Problem> {
        let span = self.at..self.at + length;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep().at(span));
        }
        self.take(Kind::Open, length)?;
        self.code(Some((span, closer)))?;
        self.depth -= 1;
        Ok(())
    }

    /// Moves through a template to the next byte that is one of `ends`, and returns that byte.
    fn template_until(&mut self, ends: &[u8]) -> Result<Option<u8>, Problem> {
        loop {
            match &self.text.as_bytes()[self.at..] {
                [] => return Ok(None),
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => self.at += 3,
                [b'$' | b'%', b'{', ..] => {
                    self.templates += 1;
                    self.bracket(2, b'}')?;
                    self.templates -= 1;
                }
                [byte, ..] if ends.contains(byte) => return Ok(Some(*byte)),
                _ => self.at += 1,
            }
        }
    }

    fn quoted(&mut self) -> Result<(), Problem> {
        let start = self.at;
        self.at += 1;
        loop {
            match self.template_until(b"\"\\\n")? {
                Some(b'"') => break self.at += 1,
                Some(b'\\') => {
                    self.at += if self.rest()[1..].starts_with(['"', '\\']) { 2 } else { 1 }
                }
                _ => {
                    let problem =
                        Problem::new("this string does not end on its line").at(start..self.at);
                    return Err(
                        problem.help("close it with `\"`, or use a heredoc for several lines")
                    );
                }
            }
        }
        self.push(Kind::Quoted, start)
    }

    fn heredoc(&mut self) -> Result<(), Problem> {
        let start = self.at;
        self.at += if self.rest().starts_with("<<-") { 3 } else { 2 };
        let marker = &self.rest()[..run(self.rest(), is_word)];
        self.at += marker.len();
        let opening = start..self.at;
        let blank = run(self.rest(), |c| matches!(c, ' ' | '\t'));
        if !marker.is_empty() && blank > 0 && self.rest()[blank..].starts_with('\n') {
            let what = if self.rest().starts_with(' ') { "space" } else { "tab" };
            return Err(Problem::new(format!("there is a {what} after the heredoc's `{marker}`"))
                .at(self.at..self.at + blank)
                .help("take it out: the line must end right after that word"));
        }
        if marker.is_empty() || !self.rest().starts_with('\n') {
            return Err(Problem::new("a heredoc starts with `<<`, a word and the end of the line")
                .at(opening));
        }
        while self.template_until(b"\n")?.is_some() {
            self.at += 1;
            self.at += run(self.rest(), |c| matches!(c, ' ' | '\t'));
            let after =
                self.rest().strip_prefix(marker).map(|after| after.trim_start_matches([' ', '\t']));
            if after.is_some_and(|after| after.is_empty() || after.starts_with('\n')) {
                self.at += marker.len();
                return self.push(Kind::Heredoc, start);
            }
        }
        let problem = Problem::new("this heredoc never ends").at(opening);
        Err(problem.help(format!("end it with a line that holds only `{marker}`")))
    }
}

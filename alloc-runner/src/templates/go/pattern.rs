//! Go's regular expressions, rewritten for the `regex` crate.
//!
//! The two differ where signs are literal, as in `[\w-.]`, `a{` and `\<`, and in that Go's `\w`,
//! `\d`, `\s` and `\b` know only ASCII.

use regex::Regex;

use super::strings::escaped;

const MOST_REPEATS: u32 = 1000;

/// The error never quotes the pattern, which may be made of a secret.
pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    let invalid = |cause: &str| format!("the pattern is not valid: {cause}");
    let mut rewriter = Rewriter { rest: pattern, out: String::new() };
    rewriter.all().map_err(invalid)?;
    Regex::new(&rewriter.out).map_err(|error| {
        invalid(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Rewriter<'a> {
    fn next(&mut self) -> Option<char> {
        let mut letters = self.rest.chars();
        letters.next().inspect(|_| self.rest = letters.as_str())
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes what comes before `end`, and that too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, letter: char) {
        self.out += &format!("\\x{{{:x}}}", u32::from(letter));
    }

    fn all(&mut self) -> Result<(), &'static str> {
        let mut was_repeat = false;
        while !self.rest.is_empty() {
            let is_repeat = self.repeat()?;
            if std::mem::replace(&mut was_repeat, is_repeat) && is_repeat {
                return Err("a repetition is repeated");
            }
            if !is_repeat {
                self.atom()?;
            }
        }
        Ok(())
    }

    /// Copies a repetition, if one is next.
    fn repeat(&mut self) -> Result<bool, &'static str> {
        let length = if self.rest.starts_with(['*', '+', '?']) {
            1
        } else {
            let Some(inner) = self.rest.strip_prefix('{') else { return Ok(false) };
            let after = inner.trim_start_matches(|next: char| next.is_ascii_digit() || next == ',');
            let counts = &inner[..inner.len() - after.len()];
            let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
            if !after.starts_with('}') || least.is_empty() || most.contains(',') {
                return Ok(false);
            }
            let is_small =
                |count: &str| count.parse().is_ok_and(|count: u32| count <= MOST_REPEATS);
            if !is_small(least) || !most.is_empty() && !is_small(most) {
                return Err("a repeat count is above 1000");
            }
            counts.len() + 2
        };
        let length = length + usize::from(self.rest[length..].starts_with('?'));
        self.out += &self.rest[..length];
        self.rest = &self.rest[length..];
        Ok(true)
    }

    fn atom(&mut self) -> Result<(), &'static str> {
        for (go, ours) in
            [(r"\A", r"\A"), (r"\z", r"\z"), (r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")]
        {
            if self.skip(go) {
                self.out += ours;
                return Ok(());
            }
        }
        if self.skip(r"\Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|letter| self.literal(letter));
        } else if self.skip("(?P<") || self.skip("(?<") {
            let name = self.until(">").ok_or("a group's name has no end")?;
            self.out += &format!("(?P<{name}>");
        } else if self.skip("(?") {
            let after = self.rest.trim_start_matches(['i', 'm', 's', 'U', '-']);
            let after = after.strip_prefix([':', ')']).ok_or("Go has no such kind of group")?;
            self.out += &format!("(?{}", &self.rest[..self.rest.len() - after.len()]);
            self.rest = after;
        } else if self.skip("[") {
            self.class()?;
        } else if self.rest.starts_with(['(', ')', '|', '.', '^', '$']) {
            let sign = self.next();
            self.out.extend(sign);
        } else if !self.named_class() {
            self.letter().map(|letter| self.literal(letter))?;
        }
        Ok(())
    }

    /// Copies a class such as `\d` or `\p{Greek}`, if one is next.
    fn named_class(&mut self) -> bool {
        for (name, members) in [('d', "0-9"), ('w', "0-9A-Za-z_"), ('s', r"\t\n\f\r "), ('p', "")] {
            let mut letters = self.rest.chars();
            let (Some('\\'), Some(found)) = (letters.next(), letters.next()) else { return false };
            if found.to_ascii_lowercase() != name {
                continue;
            }
            self.rest = letters.as_str();
            self.out += if found == name { "[" } else { "[^" };
            self.out += members;
            if name == 'p' {
                let group = match self.skip("{") {
                    true => self.until("}").map(String::from),
                    false => self.next().map(String::from),
                };
                let group = group.unwrap_or_default();
                self.out += &match group.strip_prefix('^') {
                    Some(other) => format!("\\P{{{other}}}"),
                    None => format!("\\p{{{group}}}"),
                };
            }
            self.out.push(']');
            return true;
        }
        false
    }

    /// Takes one letter, which may be escaped.
    fn letter(&mut self) -> Result<char, &'static str> {
        const BAD: &str = "Go has no such escape";
        let first = self.next().ok_or("a class has no end")?;
        if first != '\\' {
            return Ok(first);
        }
        let octal = self.rest.bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7'));
        let (start, base) = match octal.count() {
            length if length > 1 || self.rest.starts_with('0') => (Some(length), 8),
            _ if self.skip("x{") => (None, 16),
            _ if self.skip("x") => (Some(2), 16),
            _ => {
                let name = self.next().ok_or(BAD)?;
                let sign = Some(name).filter(|name| name.is_ascii() && !name.is_alphanumeric());
                return sign.or(escaped(name).filter(|_| name != 'b')).ok_or(BAD);
            }
        };
        let digits = match start {
            Some(length) => self.rest.get(..length).inspect(|_| self.rest = &self.rest[length..]),
            None => self.until("}"),
        };
        digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, base).ok()?)).ok_or(BAD)
    }

    fn class(&mut self) -> Result<(), &'static str> {
        let open = if self.skip("^") { "[^" } else { "[" };
        self.out += open;
        loop {
            let posix = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]"));
            if let Some((name, rest)) = posix {
                self.out += &format!("[:{name}:]");
                self.rest = rest;
            } else if !self.named_class() {
                self.letter().map(|low| self.literal(low))?;
                if !self.rest.starts_with("-]") && self.skip("-") {
                    self.out.push('-');
                    self.letter().map(|high| self.literal(high))?;
                }
            }
            if self.skip("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }
}

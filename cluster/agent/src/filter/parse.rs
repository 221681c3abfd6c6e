//! The grammar of filters.

use regex::{Regex, RegexBuilder};

use super::{Filter, Selector, Test};

const MAX_DEPTH: usize = 64;
/// Each `any` or `all` within another multiplies the work.
const MAX_LOOPS: usize = 4;
/// Patterns are compiled before anybody knows who asks, and each can take a mebibyte.
const MAX_PATTERNS: usize = 16;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;

impl Filter {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text, depth: 0, loops: 0, patterns: 0 };
        let filter = parser.any()?;
        if parser.rest.trim().is_empty() {
            Ok(filter)
        } else {
            Err(parser.expected("`and`, `or` or the end"))
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    loops: usize,
    patterns: usize,
}

/// A selector or a value; which one, only the operator after it tells.
struct Operand {
    text: String,
    selector: Selector,
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_-/".contains(character)
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        match self.rest.trim_start() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {:?}", &rest[..rest.floor_char_boundary(20)]),
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_whole = |rest: &&str| !token.ends_with(is_in_word) || !rest.starts_with(is_in_word);
        self.rest
            .trim_start()
            .strip_prefix(token)
            .filter(is_whole)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn need(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn joined(
        &mut self,
        word: &str,
        part: fn(&mut Self) -> Result<Filter, String>,
    ) -> Result<Vec<Filter>, String> {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any(&mut self) -> Result<Filter, String> {
        self.joined("or", |parser| parser.joined("and", Self::nested).map(Filter::All))
            .map(Filter::Any)
    }

    fn nested(&mut self) -> Result<Filter, String> {
        self.depth += 1;
        let filter = if self.depth > MAX_DEPTH {
            Err(format!("nesting is limited to {MAX_DEPTH} levels"))
        } else {
            self.term()
        };
        self.depth -= 1;
        filter
    }

    fn term(&mut self) -> Result<Filter, String> {
        if self.eat("not") {
            return Ok(Filter::Not(Box::new(self.nested()?)));
        } else if self.eat("(") {
            let inner = self.any()?;
            return self.need(")").map(|()| inner);
        } else if let Some(word) = ["all", "any"].into_iter().find(|word| self.eat(word)) {
            return self.each(word == "all");
        }
        let left = self.operand()?;
        let is_state = self.eat("is");
        let mut is_negated = self.eat("not");
        let test = if is_state && self.eat("empty") {
            Filter::Test(left.selector, Test::IsEmpty)
        } else if is_state {
            self.need("nil").map_err(|_| self.expected("`empty` or `nil`"))?;
            Filter::Test(left.selector, Test::IsNil)
        } else if self.eat("in") {
            Filter::Test(self.operand()?.selector, Test::Contains(left.text))
        } else if self.eat("contains") {
            Filter::Test(left.selector, Test::Contains(self.operand()?.text))
        } else if self.eat("matches") {
            Filter::Test(left.selector, Test::Matches(self.pattern()?))
        } else if let Some(operator) =
            ["==", "!="].into_iter().find(|operator| !is_negated && self.eat(operator))
        {
            is_negated = operator == "!=";
            Filter::Test(left.selector, Test::Equals(self.operand()?.text))
        } else {
            return Err(self.expected("`==`, `!=`, `in`, `contains`, `matches` or `is`"));
        };
        Ok(if is_negated { Filter::Not(Box::new(test)) } else { test })
    }

    fn pattern(&mut self) -> Result<Regex, String> {
        let text = self.operand()?.text;
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS || text.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "`matches` is limited to {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes"
            ));
        }
        let built = RegexBuilder::new(&text).size_limit(MAX_COMPILED_BYTES).build();
        built.map_err(|error| error.to_string())
    }

    fn each(&mut self, all: bool) -> Result<Filter, String> {
        let of = self.operand()?.selector;
        self.need("as")?;
        let first = self.word()?;
        let (key, value) = if self.eat(",") { (Some(first), self.word()?) } else { (None, first) };
        self.loops += 1;
        if self.loops > MAX_LOOPS {
            return Err(format!("`any` and `all` are limited to {MAX_LOOPS} levels"));
        }
        self.need("{")?;
        let body = Box::new(self.any()?);
        self.loops -= 1;
        self.need("}").map(|()| Filter::Each { all, of, key, value, body })
    }

    fn word(&mut self) -> Result<String, String> {
        let rest = self.rest.trim_start();
        let (word, after) =
            rest.split_at(rest.find(|character| !is_in_word(character)).unwrap_or(rest.len()));
        self.rest = after;
        if word.is_empty() { Err(self.expected("a field or a value")) } else { Ok(word.to_owned()) }
    }

    fn quoted(&mut self) -> Result<Option<String>, String> {
        self.rest = self.rest.trim_start();
        if let Some(raw) = self.rest.strip_prefix('`') {
            let text;
            (text, self.rest) = raw.split_once('`').ok_or("a string is not closed")?;
            return Ok(Some(text.to_owned()));
        } else if !self.rest.starts_with('"') {
            return Ok(None);
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = strings
            .next()
            .and_then(Result::ok)
            .ok_or("a string is not closed, or has a wrong escape")?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(Some(text))
    }

    fn operand(&mut self) -> Result<Operand, String> {
        if let Some(text) = self.quoted()? {
            // As a selector, it is a JSON pointer.
            let selector = text
                .trim_start_matches('/')
                .split('/')
                .map(|step| step.replace("~1", "/").replace("~0", "~"))
                .collect();
            return Ok(Operand { text, selector });
        }
        let mut selector = vec![self.word()?];
        loop {
            if self.eat(".") {
                selector.push(self.word()?);
            } else if self.eat("[") {
                selector.push(self.quoted()?.map_or_else(|| self.word(), Ok)?);
                self.need("]")?;
            } else {
                return Ok(Operand { text: selector.join("."), selector });
            }
        }
    }
}

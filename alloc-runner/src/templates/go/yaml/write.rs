//! From values to YAML.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use super::super::format::general;
use super::super::strings::{bytes_from, raw_byte};
use super::super::{Key, Value, time};
use super::resolve;

/// A line is folded at the first space past this column.
const WIDTH: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

/// `None` if the text has more than `room` bytes.
pub(crate) fn write(value: &Value, room: usize) -> Option<String> {
    let mut writer = Writer { out: String::new(), room, column: 0, is_fresh: true };
    writer.node(value, 0, 0);
    Some(writer.out).filter(|out| out.len() <= room)
}

struct Writer {
    out: String,
    room: usize,
    column: usize,
    /// Whether the line has only spaces and marks such as `-` so far.
    is_fresh: bool,
}

/// Numbers come first, and within strings other signs, then digits by their value, then letters.
fn rank(key: &Key) -> (i64, bool, Vec<(u8, u128)>) {
    let text = match key {
        Key::Text(text) => text,
        Key::Int(number) => return (*number, false, Vec::new()),
        Key::Bool(flag) => return ((*flag).into(), false, Vec::new()),
    };
    let mut parts: Vec<(u8, u128)> = Vec::new();
    for letter in text.chars() {
        match (letter.to_digit(10), parts.last_mut()) {
            (Some(digit), Some((1, number))) => {
                *number = number.saturating_mul(10).saturating_add(digit.into())
            }
            (Some(digit), _) => parts.push((1, digit.into())),
            _ => parts.push((if letter.is_alphabetic() { 2 } else { 0 }, letter.into())),
        }
    }
    (i64::MAX, true, parts)
}

fn members(value: &Value) -> Option<Vec<(Value, Value)>> {
    if let Value::Map(map) = value {
        let mut pairs = map.pairs();
        pairs.sort_by_cached_key(|(key, _)| rank(key));
        return Some(pairs.into_iter().map(|(key, item)| (key.value(), item)).collect());
    }
    let fields = value.as_record()?.fields();
    Some(fields.map(|(name, item)| (name.to_lowercase().into(), item.clone())).collect())
}

/// Whether without quotes it would be read as something else: a time or a number in base 60 too.
fn looks_typed(text: &str) -> bool {
    const DATE: &str = r"[0-9]{4}(-[0-9]{1,2}){2}";
    const CLOCK: &str = r"([0-9]{1,2}:){2}[0-9]{1,2}(\.[0-9]+)?";
    static OTHER: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let moment = format!("{DATE}( {CLOCK}|[Tt]{CLOCK}(Z|[-+][0-9]{{2}}:[0-9]{{2}}))?");
        Regex::new(&format!(r"^({moment}|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?)$")).ok()
    });
    resolve(text).is_some() || OTHER.as_ref().is_some_and(|other| other.is_match(text))
}

fn needs_escape(letter: char) -> bool {
    !matches!(letter, '\n' | ' '..='~' | '\u{A0}'..='\u{FFFD}')
        || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{FEFF}')
}

fn may_be_bare(text: &str) -> bool {
    let is_marked = ["---", "...", "- ", "? ", " "].iter().any(|mark| text.starts_with(mark))
        || text.starts_with(|first| "#,[]{}&*!|>'\"%@`".contains(first))
        || matches!(text, "-" | "?");
    !(is_marked || text.contains(": ") || text.contains(" #") || text.ends_with([':', ' ']))
}

fn escape(letter: char) -> String {
    const NAMED: &str = "\0\x07\x08\t\n\x0B\x0C\r\x1B\"\\\u{85}\u{2028}\u{2029}";
    let code = u32::from(letter);
    match NAMED.chars().zip("0abtnvfre\"\\NLP".chars()).find(|(own, _)| *own == letter) {
        Some((_, name)) => format!("\\{name}"),
        None if !needs_escape(letter) => letter.into(),
        None if code <= 0xFF => format!("\\x{code:02X}"),
        None if code <= 0xFFFF => format!("\\u{code:04X}"),
        None => format!("\\U{code:08X}"),
    }
}

impl Writer {
    fn put(&mut self, text: &str) {
        self.out += text;
        self.column += text.chars().count();
        self.is_fresh = false;
    }

    /// Writes `text` after a space, unless it begins the text.
    fn word(&mut self, text: &str) {
        if !self.out.is_empty() && !self.out.ends_with([' ', '\n']) {
            self.put(" ");
        }
        self.put(text);
    }

    fn line_break(&mut self) {
        self.out.push('\n');
        self.column = 0;
        self.is_fresh = true;
    }

    fn go_to(&mut self, indent: usize) {
        if !self.is_fresh || self.column > indent {
            self.line_break();
        }
        // Many short lines far in would make a text far larger than its value.
        if self.out.len() <= self.room {
            self.out += &" ".repeat(indent - self.column);
        }
        self.column = indent;
    }

    fn mark(&mut self, mark: &str, indent: usize) {
        self.go_to(indent);
        self.put(mark);
        self.is_fresh = true;
    }

    /// A list has its own `list_indent`, since below a key it is not set in.
    fn node(&mut self, value: &Value, indent: usize, list_indent: usize) {
        match (value, members(value)) {
            (_, Some(members)) if members.is_empty() => self.word("{}"),
            (_, Some(members)) => {
                members.iter().for_each(|(key, item)| self.member(key, item, indent))
            }
            (Value::List(list), _) if list.items.is_empty() => self.word("[]"),
            (Value::List(list), _) => {
                for item in &list.items {
                    self.mark("-", list_indent);
                    self.node(item, list_indent + 2, list_indent + 2);
                }
            }
            _ => self.scalar(value, Some(indent.max(2))),
        }
    }

    fn member(&mut self, key: &Value, item: &Value, indent: usize) {
        if key.as_str().is_some_and(|key| key.len() > LONGEST_SIMPLE_KEY || key.contains('\n')) {
            self.mark("?", indent);
            self.scalar(key, Some(indent + 2));
            self.mark(":", indent);
            return self.node(item, indent + 2, indent + 2);
        }
        self.go_to(indent);
        self.scalar(key, None);
        self.put(":");
        self.node(item, indent + 2, indent);
    }

    /// Without an `indent` for further lines, it stays on one.
    fn scalar(&mut self, value: &Value, indent: Option<usize>) {
        let word = match value {
            Value::Text(text) => return self.string(text, indent),
            Value::Int(number, time::DURATION) => time::duration(*number),
            Value::Int(number, _) => number.to_string(),
            Value::Uint(number) => number.to_string(),
            Value::Float(number) if number.is_nan() => ".nan".into(),
            Value::Float(number) => general(*number, None).replace("inf", ".inf"),
            Value::Number(digits) => match (digits.parse::<i64>(), digits.parse()) {
                (Err(_), Ok(number)) => general(number, None),
                _ => digits.to_string(),
            },
            Value::Bool(flag) => flag.to_string(),
            Value::Time(moment) => time::format(moment, time::RFC3339_NANO),
            _ => "null".into(),
        };
        self.word(&word);
    }

    fn string(&mut self, text: &str, indent: Option<usize>) {
        if text.chars().any(|letter| raw_byte(letter).is_some()) {
            let encoded = BASE64_STANDARD.encode(bytes_from(text));
            let lines = encoded.as_bytes().chunks(70).map(String::from_utf8_lossy);
            self.word("!!binary");
            return match indent.filter(|_| encoded.len() >= 70) {
                Some(indent) => {
                    self.literal(&String::from_iter(lines.map(|line| line + "\n")), indent)
                }
                None => self.word(&encoded),
            };
        }
        let is_special = text.contains(needs_escape);
        let mark = match indent.filter(|_| !text.ends_with(' ') && !text.contains(" \n")) {
            Some(indent) if text.contains('\n') && !is_special => {
                return self.literal(text, indent);
            }
            _ if is_special || text.contains('\n') || looks_typed(text) => "\"",
            _ if may_be_bare(text) => "",
            _ => "'",
        };
        self.word(mark);
        for (at, letter) in text.char_indices() {
            let before = &text[..at];
            let after = &text[at + letter.len_utf8()..];
            let may_fold = letter == ' '
                && self.column > WIDTH
                && !(before.is_empty() || before.ends_with(' ') || after.is_empty())
                && (mark == "\"" || !after.starts_with(' '));
            match (indent.filter(|_| may_fold), mark, letter) {
                (Some(indent), ..) => {
                    self.go_to(indent);
                    self.put(if after.starts_with(' ') { "\\" } else { "" });
                }
                (_, "\"", _) => self.put(&escape(letter)),
                (_, "'", '\'') => self.put("''"),
                _ => self.put(letter.encode_utf8(&mut [0; 4])),
            }
        }
        self.put(mark);
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.word(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.put(match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        });
        for line in text.split('\n') {
            self.line_break();
            if !line.is_empty() {
                self.go_to(indent);
                self.put(line);
            }
        }
    }
}

//! Go's strings, which are bytes, within Rust's, which are UTF-8; and Go's quoting.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

/// So that a decoded key store can still be written, a byte that is not UTF-8 stands as one of the
/// last 256 code points, which are for private use.
const RAW_BYTES: u32 = 0x10_FF00;

/// Converts `bytes` to a template's string, so that invalid UTF-8 reaches the output unchanged.
pub fn text_from(bytes: &[u8]) -> String {
    let raw = |byte: &u8| char::from_u32(RAW_BYTES + u32::from(*byte));
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if u32::from(letter) < RAW_BYTES {
                text.push(letter)
            } else {
                text.extend(letter.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(raw))
            }
        }
        text.extend(chunk.invalid().iter().filter_map(raw));
    }
    text
}

/// The byte that `letter` stands for, if it does.
pub(crate) fn raw_byte(letter: char) -> Option<u8> {
    u32::from(letter).checked_sub(RAW_BYTES).map(|byte| byte as u8)
}

pub(crate) fn bytes_from(text: &str) -> Vec<u8> {
    // Each stand-in begins with this byte.
    if !text.as_bytes().contains(&0xF4) {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match raw_byte(letter) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// Go's `unicode.IsPrint`.
pub(crate) fn is_printable(letter: char) -> bool {
    static PRINTABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"[\pL\pM\pN\pP\pS]").ok());
    if letter.is_ascii() {
        return !letter.is_ascii_control();
    }
    PRINTABLE.as_ref().is_some_and(|all| all.is_match(letter.encode_utf8(&mut [0; 4])))
}

const ESCAPES: [(char, char); 8] = [
    ('\x07', 'a'),
    ('\x08', 'b'),
    ('\x0C', 'f'),
    ('\n', 'n'),
    ('\r', 'r'),
    ('\t', 't'),
    ('\x0B', 'v'),
    ('\\', '\\'),
];

/// The control character that `\` and `name` stand for.
pub(crate) fn escaped(name: char) -> Option<char> {
    ESCAPES.iter().find(|(_, own)| *own == name).map(|(letter, _)| *letter)
}

/// As a literal between two of `mark`.
pub(crate) fn quote(text: &str, mark: char, is_ascii_only: bool) -> String {
    let mut out = String::from(mark);
    for letter in text.chars() {
        let name = ESCAPES.iter().find(|(own, _)| *own == letter).map(|(_, name)| *name);
        let code = u32::from(letter);
        let _cannot_fail = match (name.or((letter == mark).then_some(mark)), raw_byte(letter)) {
            (Some(name), _) => write!(out, "\\{name}"),
            (_, Some(byte)) => write!(out, "\\x{byte:02x}"),
            _ if is_printable(letter) && (letter.is_ascii() || !is_ascii_only) => {
                out.write_char(letter)
            }
            _ if code < 0x80 => write!(out, "\\x{code:02x}"),
            _ if code < 0x1_0000 => write!(out, "\\u{code:04x}"),
            _ => write!(out, "\\U{code:08x}"),
        };
    }
    out.push(mark);
    out
}

/// The value of the literal in double quotes that `source` begins with.
pub(crate) fn unquote(source: &str) -> Option<String> {
    let mut rest = source.strip_prefix('"')?;
    let mut bytes = Vec::new();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\', '\n'])?);
        bytes.extend(bytes_from(plain));
        let Some(escape) = special.strip_prefix('\\') else {
            return special.starts_with('"').then(|| text_from(&bytes));
        };
        let number = |from, to, base| u32::from_str_radix(escape.get(from..to)?, base).ok();
        let (code, is_byte, length) = match escape.chars().next()? {
            'x' => (number(1, 3, 16)?, true, 3),
            '0'..='7' => (number(0, 3, 8)?, true, 3),
            'u' => (number(1, 5, 16)?, false, 5),
            'U' => (number(1, 9, 16)?, false, 9),
            '"' => (u32::from('"'), true, 1),
            name => (escaped(name)?.into(), true, 1),
        };
        if is_byte {
            bytes.push(code.try_into().ok()?);
        } else {
            bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
        }
        rest = &escape[length..];
    }
}

/// Go maps each letter to one letter, so `ß` has no upper case.
pub(crate) fn upper(letter: char) -> char {
    let mut all = letter.to_uppercase();
    all.next().filter(|_| all.next().is_none()).unwrap_or(letter)
}

pub(crate) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

/// Go's `strconv.ParseInt` with base 0, which reads prefixes and underscores.
pub(crate) fn parse_integer(text: &str) -> Option<i128> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    if digits.starts_with('_') || digits.ends_with('_') || digits.contains(['+', '-']) {
        return None;
    }
    let (base, digits) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, base)| Some((base, digits.strip_prefix(prefix)?)))
        .filter(|_| digits != "0")
        .unwrap_or((10, &digits));
    let number = i128::from_str_radix(&digits.replace('_', ""), base).ok()?;
    Some(if text.starts_with('-') { -number } else { number })
}

/// Escapes each byte but letters, digits, `-_.~` and those `kept`.
pub(crate) fn percent_encode(text: &str, kept: &str) -> String {
    let mut out = String::new();
    for byte in bytes_from(text) {
        let letter = char::from(byte);
        if letter.is_ascii_alphanumeric() || "-_.~".contains(letter) || kept.contains(letter) {
            out.push(letter);
        } else {
            out += &format!("%{byte:02X}");
        }
    }
    out
}

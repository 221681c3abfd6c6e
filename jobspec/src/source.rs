//! The text of a file, however an editor saved it.

use std::sync::Arc;

use drover_model::{Diagnostic, Location};

use crate::problem::{Problem, Span};
use crate::{Diagnostics, Limits};

/// UTF-8 text without a byte-order mark, whose lines end in `\n`.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
    /// Where bytes that were not UTF-8 stood. Each is now a `?`.
    pub(crate) undecodable: Vec<usize>,
    pub(crate) had_crlf: bool,
}

impl Source {
    pub(crate) fn read(
        name: &str,
        bytes: &[u8],
        limits: &Limits,
    ) -> Result<Arc<Self>, Diagnostics> {
        let refuse = |why: String| {
            Diagnostics::new([Diagnostic::error(format!("{name} {why}"))], Vec::new())
        };
        if bytes.len() > limits.file_bytes as usize {
            return Err(refuse(format!("is larger than the limit of {} bytes", limits.file_bytes)));
        }
        let wide =
            |order| from_utf16(bytes, order).ok_or_else(|| refuse("is not valid UTF-16".into()));
        let converted = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(refuse("is in UTF-32; save it as UTF-8".into()));
            }
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Some(wide(u16::from_le_bytes)?),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Some(wide(u16::from_be_bytes)?),
            _ => None,
        };
        let bytes = converted.as_ref().map_or(bytes, String::as_bytes);
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);

        let mut source = Self::of(name, String::with_capacity(bytes.len()));
        for chunk in bytes.utf8_chunks() {
            for line in chunk.valid().split_inclusive('\n') {
                match line.strip_suffix("\r\n") {
                    Some(line) => {
                        source.had_crlf = true;
                        source.text.extend([line.trim_end_matches('\r'), "\n"]);
                    }
                    None => source.text.push_str(line),
                }
            }
            if !chunk.invalid().is_empty() {
                source.undecodable.push(source.text.len());
                source.text.push('?');
            }
        }
        if !source.text.contains('\n') {
            // Else a first comment would hide the whole of a file whose lines end in CR alone.
            source.text = source.text.replace('\r', "\n");
        }
        Ok(Arc::new(source))
    }

    pub(crate) fn of(name: &str, text: String) -> Self {
        Self { name: name.to_owned(), text, undecodable: Vec::new(), had_crlf: false }
    }

    pub(crate) fn location(&self, span: Span) -> Location {
        let start = self.text.floor_char_boundary(span.start);
        Location::in_source(
            &self.name,
            &self.text,
            start..self.text.ceil_char_boundary(span.end).max(start),
        )
    }

    pub(crate) fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    /// Refuses bytes that are not UTF-8, except at the offsets that are `harmless`.
    pub(crate) fn require_utf8(&self, harmless: impl Fn(usize) -> bool) -> Result<(), Problem> {
        match self.undecodable.iter().find(|&&offset| !harmless(offset)) {
            Some(&at) => Err(Problem::new("this character is not UTF-8")
                .at(at..at + 1)
                .help("save the file as UTF-8")),
            None => Ok(()),
        }
    }
}

fn from_utf16(bytes: &[u8], order: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(order)).collect::<Result<_, _>>().ok()
}

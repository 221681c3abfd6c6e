//! JSON as text: written quickly, and indented piece by piece.

use std::io;

use serde::Serialize;

/// Most answers, and most entries of a list, are shorter.
pub(super) const USUAL_BYTES: usize = 4096;

/// `value` as JSON.
pub(super) fn to_vec(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut text = Text::with_room(USUAL_BYTES);
    serde_json::to_writer(&mut text, value).map(|()| text.into_bytes())
}

/// Most writes are one byte. Inlined here that is one store, where a `Vec` calls `memmove`.
pub(super) struct Text {
    room: Vec<u8>,
    length: usize,
}

impl Text {
    pub(super) fn with_room(bytes: usize) -> Self {
        Self { room: vec![0; bytes], length: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        match self.room.get_mut(self.length..self.length + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.grow_with(bytes),
        }
        self.length += bytes.len();
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        self.room.truncate(self.length);
        self.room
    }

    #[cold]
    fn grow_with(&mut self, bytes: &[u8]) {
        self.room.truncate(self.length);
        self.room.extend_from_slice(bytes);
        self.room.resize(self.room.capacity(), 0);
    }
}

impl io::Write for Text {
    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.push(bytes);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Indents compact JSON as it passes, since a list may be far too long to hold as values.
#[derive(Default)]
pub(super) struct Indenter {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The last byte outside a string.
    last: u8,
}

impl Indenter {
    pub(super) fn indent(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(piece.len() * 2);
        for &byte in piece {
            if self.is_in_string {
                self.is_in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
            } else {
                let has_opened = b"[{".contains(&self.last);
                let closes = b"]}".contains(&byte);
                self.depth = (self.depth + usize::from(has_opened)).saturating_sub(closes.into());
                if has_opened != closes || self.last == b',' {
                    text.push(b'\n');
                    text.resize(text.len() + 2 * self.depth, b' ');
                } else if self.last == b':' {
                    text.push(b' ');
                }
                self.last = byte;
                self.is_in_string = byte == b'"';
            }
            text.push(byte);
        }
        text
    }
}

//! A task's output in whole lines, so that several can share a screen.

use std::fmt::Arguments;

/// A line that has not ended by this length is shown as it is.
const LONGEST_LINE: usize = 64 << 10;

pub(crate) struct Prefixed {
    prefix: String,
    pending: Vec<u8>,
    print: fn(Arguments<'_>),
}

impl Prefixed {
    pub(crate) fn new(prefix: String, print: fn(Arguments<'_>)) -> Self {
        Self { prefix, pending: Vec::new(), print }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
        let ended = self.pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let all = self.pending.len();
        self.show(if all - ended > LONGEST_LINE { all } else { ended });
    }

    pub(crate) fn finish(mut self) {
        self.show(self.pending.len());
    }

    fn show(&mut self, length: usize) {
        for line in String::from_utf8_lossy(self.pending.drain(..length).as_slice()).lines() {
            (self.print)(format_args!("{} | {line}", self.prefix));
        }
    }
}

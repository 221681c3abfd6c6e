//! The fields that stored and sent formats are made of.

use std::io;

use bytes::{Buf, BufMut, Bytes};

/// The version of the log's records, the snapshots' framing and the peers' messages.
pub(super) const FORMAT: u8 = 1;

pub(super) fn check_format(what: &str, found: u8) -> io::Result<()> {
    match found {
        FORMAT => Ok(()),
        0 => Err(damaged(format_args!("{what} has no format version"))),
        _ => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("{what} is in format {found}, and this version reads {FORMAT}; upgrade Drover"),
        )),
    }
}

pub(super) fn damaged(detail: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("damaged data: {detail}"))
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u64(bytes.len() as u64);
    out.put_slice(bytes);
}

/// Reads fields in order, and fails where they run out.
pub(super) struct Fields(pub Bytes);

impl Fields {
    pub(super) fn byte(&mut self) -> io::Result<u8> {
        self.0.try_get_u8().map_err(damaged)
    }

    pub(super) fn number(&mut self) -> io::Result<u64> {
        self.0.try_get_u64().map_err(damaged)
    }

    pub(super) fn bytes(&mut self) -> io::Result<Bytes> {
        match usize::try_from(self.number()?) {
            Ok(length) if length <= self.0.len() => Ok(self.0.split_to(length)),
            _ => Err(damaged("a field is longer than its record")),
        }
    }
}

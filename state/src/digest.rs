//! A short value by which replicas can tell whether their states are the same.

use std::fmt;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::State;

/// The SHA-256 of a state's snapshot. Only digests that one release has made can be compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl State {
    /// Hashes the state. At a given index, every replica gets the same digest.
    ///
    /// It takes as long as writing a snapshot does. It leaves out the indexes that are derived from
    /// the records, which [`State::check`] tests.
    pub fn digest(&self) -> Digest {
        let mut hashing = Hashing(Sha256::new());
        // Only a record of over 4 GiB can fail, and it does so at the same byte everywhere.
        let _alike_everywhere = self.write_snapshot(&mut hashing);
        Digest(hashing.0.finalize().into())
    }
}

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Checking a download against its `checksum`.

use std::io;

use sha2::Digest;

enum Hasher {
    Md5(md5::Md5),
    Sha1(sha1::Sha1),
    Sha256(sha2::Sha256),
    Sha512(sha2::Sha512),
}

pub(super) struct Checksum {
    hasher: Hasher,
    wanted: String,
}

impl Checksum {
    /// Takes `KIND:HEX`, or only the digits, whose number then tells the kind.
    pub(super) fn parse(written: &str) -> io::Result<Self> {
        let (kind, digits) = written.trim().split_once(':').unwrap_or(("", written.trim()));
        let hasher = match (kind, digits.len()) {
            ("md5" | "", 32) => Hasher::Md5(Digest::new()),
            ("sha1" | "", 40) => Hasher::Sha1(Digest::new()),
            ("sha256" | "", 64) => Hasher::Sha256(Digest::new()),
            ("sha512" | "", 128) => Hasher::Sha512(Digest::new()),
            _ => {
                return Err(io::Error::other(format!(
                    "the checksum {:?} is not an md5, a sha1, a sha256 or a sha512",
                    super::source::without_secrets(written)
                )));
            }
        };
        Ok(Self { hasher, wanted: digits.to_lowercase() })
    }

    /// Finds `name` in a list such as `sha256sum` writes.
    pub(super) fn listed(list: &str, name: &str) -> io::Result<Self> {
        let found =
            list.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [digits] => Some(digits),
                [digits, file] => (file.rsplit(['/', '*']).next() == Some(name)).then_some(digits),
                [_, file, "=", digits] => (file.trim_matches(['(', ')']) == name).then_some(digits),
                _ => None,
            });
        Self::parse(
            found.ok_or_else(|| {
                io::Error::other(format!("the checksum file does not list {name:?}"))
            })?,
        )
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        match &mut self.hasher {
            Hasher::Md5(hasher) => hasher.update(bytes),
            Hasher::Sha1(hasher) => hasher.update(bytes),
            Hasher::Sha256(hasher) => hasher.update(bytes),
            Hasher::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub(super) fn verify(self) -> io::Result<()> {
        let found = match self.hasher {
            Hasher::Md5(hasher) => hex::encode(hasher.finalize()),
            Hasher::Sha1(hasher) => hex::encode(hasher.finalize()),
            Hasher::Sha256(hasher) => hex::encode(hasher.finalize()),
            Hasher::Sha512(hasher) => hex::encode(hasher.finalize()),
        };
        (found == self.wanted).then_some(()).ok_or_else(|| {
            io::Error::other(format!(
                "its checksum is {found}, and the job expects {}",
                self.wanted
            ))
        })
    }
}

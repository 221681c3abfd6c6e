//! How far a log was acknowledged.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The number after the last record that was synced, and its checksum.
///
/// Without it, damage to the end of the log would pass for a write that was cut short. It is never
/// synced itself: after a power cut it may lag, and it is never ahead.
pub(super) struct Mark(File);

impl Mark {
    pub(super) fn open(log: &Path) -> io::Result<Self> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(log.join("synced"))
            .map(Self)
    }

    pub(super) fn read(&self) -> u64 {
        let mut bytes = [0; 12];
        let sound = self.0.read_exact_at(&mut bytes, 0).ok().and(bytes.split_first_chunk::<8>());
        sound
            .filter(|(number, sum)| crc32fast::hash(*number).to_be_bytes() == **sum)
            .map_or(0, |(number, _)| u64::from_be_bytes(*number))
    }

    pub(super) fn write(&self, next: u64) -> io::Result<()> {
        let number = next.to_be_bytes();
        self.0.write_all_at(&[&number[..], &crc32fast::hash(&number).to_be_bytes()].concat(), 0)
    }
}

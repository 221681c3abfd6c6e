//! A file of records that is only appended to, and written anew once most of it is outdated.
//!
//! An entry is an allocation's id (16 bytes), the record's length (4, little-endian; all ones for a
//! removal), a checksum of both (4), and the record, which has a checksum of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use drover_model::AllocId;

const NAME: &str = "records";
const HEAD_BYTES: usize = 24;
const REMOVAL: u32 = u32::MAX;
/// Outdated records are borne up to this size, besides as much again as the current ones take.
const SLACK_BYTES: u64 = 1 << 20;

pub(super) struct Journal {
    folder: PathBuf,
    file: File,
    /// Where the last entry that was synced ends.
    end: u64,
    /// What the current records took when they were last counted.
    current_bytes: u64,
    /// Whether the last write has failed, and may have left something behind.
    is_unsure: bool,
}

fn make_head(alloc: AllocId, length: u32) -> [u8; HEAD_BYTES] {
    let mut head = [0; HEAD_BYTES];
    head[..16].copy_from_slice(&alloc.as_u128().to_be_bytes());
    head[16..20].copy_from_slice(&length.to_le_bytes());
    let sum = crc32fast::hash(&head[..20]);
    head[20..].copy_from_slice(&sum.to_le_bytes());
    head
}

pub(super) fn put_entry(out: &mut Vec<u8>, alloc: AllocId, record: Option<&[u8]>) {
    out.extend(make_head(alloc, record.map_or(REMOVAL, |record| record.len() as u32)));
    out.extend(record.unwrap_or_default());
}

/// The allocation and the length in the sound head that `bytes` begin with.
fn head(bytes: &[u8]) -> Option<(AllocId, u32)> {
    let (fields, sum) = bytes.get(..HEAD_BYTES)?.split_last_chunk()?;
    let (id, length) = fields.split_first_chunk()?;
    let is_sound = crc32fast::hash(fields) == u32::from_le_bytes(*sum);
    is_sound.then_some((
        AllocId::from_u128(u128::from_be_bytes(*id)),
        u32::from_le_bytes(length.try_into().ok()?),
    ))
}

/// The allocation and the length of an `entry` for a `known` allocation, if only one
/// of its head's three fields is damaged.
/// Without this an earlier record would pass for the last, and a task that has ended run again.
fn mended_head(entry: &[u8], known: impl Iterator<Item = AllocId>) -> Option<(AllocId, u32)> {
    let (found, record) = entry.split_at_checked(HEAD_BYTES)?;
    let lengths = [Some(record.len() as u32), record.is_empty().then_some(REMOVAL)];
    let mut guesses =
        known.flat_map(|alloc| lengths.into_iter().flatten().map(move |length| (alloc, length)));
    guesses.find(|&(alloc, length)| {
        let guess = make_head(alloc, length);
        let fields = [0..16, 16..20, 20..HEAD_BYTES].into_iter();
        fields.filter(|field| guess[field.clone()] == found[field.clone()]).count() == 2
    })
}

/// The last record of each allocation, and where the last whole entry ends.
fn read(bytes: &[u8]) -> (BTreeMap<AllocId, &[u8]>, usize) {
    let (mut records, mut end) = (BTreeMap::new(), 0);
    while end < bytes.len() {
        let next = (end..bytes.len()).find(|&at| head(&bytes[at..]).is_some());
        let found = head(&bytes[end..]).or_else(|| {
            let damaged = &bytes[end..next.unwrap_or(bytes.len())];
            if next.is_some() || damaged.len() >= HEAD_BYTES {
                tracing::error!("the allocation records are damaged at byte {end}");
            }
            mended_head(damaged, records.keys().copied())
        });
        let Some((alloc, length)) = found else {
            // Damage costs the entries that it is in, and no others.
            let Some(next) = next else { break };
            end = next;
            continue;
        };
        let body = end + HEAD_BYTES;
        match (length, bytes[body..].get(..length as usize)) {
            (REMOVAL, _) => (_, end) = (records.remove(&alloc), body),
            (_, Some(record)) => (_, end) = (records.insert(alloc, record), body + record.len()),
            (_, None) => break,
        }
    }
    (records, end)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

impl Journal {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let file = create(&folder.join(NAME))?;
        let bytes = fs::read(folder.join(NAME))?;
        let (records, end) = read(&bytes);
        let current_bytes = records.values().map(|record| record.len() as u64).sum();
        Ok(Self {
            folder: folder.to_owned(),
            file,
            end: end as u64,
            current_bytes,
            is_unsure: true,
        })
    }

    pub(super) fn load(&self) -> io::Result<Vec<(AllocId, Vec<u8>)>> {
        let bytes = fs::read(self.folder.join(NAME))?;
        let synced = &bytes[..bytes.len().min(self.end as usize)];
        Ok(read(synced).0.into_iter().map(|(alloc, record)| (alloc, record.to_vec())).collect())
    }

    /// A failure leaves the earlier records, and a later call can succeed.
    pub(super) fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        // A full disk leaves no room for that, so it is put off.
        if self.end > 2 * self.current_bytes + SLACK_BYTES && self.compact().is_err() {
            self.current_bytes = self.end / 2;
        }
        if std::mem::replace(&mut self.is_unsure, true) {
            self.file.set_len(self.end)?;
            File::open(&self.folder)?.sync_all()?;
        }
        self.file.write_all_at(entries, self.end)?;
        self.file.sync_data()?;
        (self.end, self.is_unsure) = (self.end + entries.len() as u64, false);
        Ok(())
    }

    fn compact(&mut self) -> io::Result<()> {
        let (mut entries, draft) = (Vec::new(), self.folder.join(NAME).with_extension("new"));
        self.load()?
            .iter()
            .for_each(|(alloc, record)| put_entry(&mut entries, *alloc, Some(record)));
        let written = create(&draft).and_then(|mut file| {
            file.set_len(0)?;
            file.write_all(&entries)?;
            file.sync_data()?;
            fs::rename(&draft, self.folder.join(NAME)).map(|()| file)
        });
        self.file = written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // The next append syncs the folder, and with it the new name.
        (self.end, self.current_bytes, self.is_unsure) =
            (entries.len() as u64, entries.len() as u64, true);
        Ok(())
    }
}

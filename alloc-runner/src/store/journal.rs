//! A file of records that is only appended to, and written anew once most of it is outdated.
//!
//! An entry is an allocation's id (16 bytes), the record's length (4, little-endian; all ones for a
//! removal), a checksum of both (4), and the record, which has a checksum of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use drover_model::AllocId;

const NAME: &str = "records";
const HEAD_BYTES: usize = 24;
const REMOVAL: u32 = u32::MAX;
/// Outdated records are borne up to this size, besides as much again as the current ones take.
const SLACK_BYTES: u64 = 1 << 20;

type Places = BTreeMap<AllocId, Range<u64>>;

pub(super) struct Journal {
    folder: PathBuf,
    file: File,
    /// Where the last entry that was synced ends.
    end: u64,
    /// Where the current records are, so that only they are read again. Buffers of the file's size
    /// would linger in the allocator, one for each thread that has ever held one.
    places: Places,
    /// The size past which the file is written anew.
    compact_at: u64,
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

/// Notes the records in `bytes`, which lie at `start`, and returns where the last whole entry ends.
fn read(bytes: &[u8], start: u64, places: &mut Places) -> u64 {
    let mut end = 0;
    while end < bytes.len() {
        let mut next = None;
        let found = head(&bytes[end..]).or_else(|| {
            next = (end + 1..bytes.len()).find(|&at| head(&bytes[at..]).is_some());
            let damaged = &bytes[end..next.unwrap_or(bytes.len())];
            if next.is_some() || damaged.len() >= HEAD_BYTES {
                tracing::error!("the allocation records are damaged at byte {end}");
            }
            mended_head(damaged, places.keys().copied())
        });
        let Some((alloc, length)) = found else {
            // Damage costs the entries that it is in, and no others.
            let Some(next) = next else { break };
            end = next;
            continue;
        };
        let body = end + HEAD_BYTES;
        match (length, bytes[body..].get(..length as usize)) {
            (REMOVAL, _) => {
                _ = places.remove(&alloc);
                end = body;
            }
            (_, Some(record)) => {
                end = body + record.len();
                places.insert(alloc, start + body as u64..start + end as u64);
            }
            (_, None) => break,
        }
    }
    start + end as u64
}

/// The size past which a file whose current records are at `places` is written anew.
fn compact_at(places: &Places) -> u64 {
    let entries = places.values().map(|place| HEAD_BYTES as u64 + place.end - place.start);
    2 * entries.sum::<u64>() + SLACK_BYTES
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

impl Journal {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let file = create(&folder.join(NAME))?;
        let mut places = Places::new();
        let end = read(&fs::read(folder.join(NAME))?, 0, &mut places);
        let compact_at = compact_at(&places);
        Ok(Self { folder: folder.to_owned(), file, end, places, compact_at, is_unsure: true })
    }

    pub(super) fn load(&self) -> io::Result<Vec<(AllocId, Vec<u8>)>> {
        let load = |(alloc, place): (&AllocId, &Range<u64>)| {
            let mut record = vec![0; (place.end - place.start) as usize];
            self.file.read_exact_at(&mut record, place.start).map(|()| (*alloc, record))
        };
        self.places.iter().map(load).collect()
    }

    /// A failure leaves the earlier records, and a later call can succeed.
    pub(super) fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        // A full disk leaves no room for that, so it is put off.
        if self.end > self.compact_at && self.compact().is_err() {
            self.compact_at = self.end + SLACK_BYTES;
        }
        if std::mem::replace(&mut self.is_unsure, true) {
            self.file.set_len(self.end)?;
            File::open(&self.folder)?.sync_all()?;
        }
        self.file.write_all_at(entries, self.end)?;
        self.file.sync_data()?;
        self.end = read(entries, self.end, &mut self.places);
        self.is_unsure = false;
        Ok(())
    }

    fn compact(&mut self) -> io::Result<()> {
        let mut entries = Vec::new();
        let draft = self.folder.join(NAME).with_extension("new");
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
        self.end = read(&entries, 0, &mut self.places);
        // The next append syncs the folder, and with it the new name.
        self.compact_at = compact_at(&self.places);
        self.is_unsure = true;
        Ok(())
    }
}

//! One file of the log: frames, one after the other, and then zeros.
//!
//! A frame is a head and a record. The head has, big-endian: the record's length (4 bytes), its
//! checksum (4), its number (8), the lowest number that is kept (8), and a checksum of these (4).

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

const HEAD_BYTES: usize = 28;
/// A file grows by zeros up to a multiple of this. A sync of bytes that exist takes half as long,
/// since the file system has nothing of its own to write.
const GROWTH_BYTES: u64 = 256 << 10;
const EXTENSION: &str = "segment";

pub(super) struct Frame {
    pub number: u64,
    pub keep_from: u64,
    pub record: Bytes,
}

impl Frame {
    /// The sound frame that begins at `offset`, if there is one.
    fn at(bytes: &Bytes, offset: usize) -> Option<Self> {
        let (mut head, sum) = bytes.get(offset..offset + HEAD_BYTES)?.split_last_chunk()?;
        if *sum == [0; 4] && head == [0; HEAD_BYTES - 4]
            || crc32fast::hash(head) != u32::from_be_bytes(*sum)
        {
            return None;
        }
        let length = head.get_u32() as usize;
        let checksum = head.get_u32();
        let record = bytes
            .get(offset + HEAD_BYTES..)?
            .get(..length)
            .filter(|record| crc32fast::hash(record) == checksum)?;
        Some(Self {
            number: head.get_u64(),
            keep_from: head.get_u64(),
            record: bytes.slice_ref(record),
        })
    }
}

/// What a file holds, up to the first thing that is not its next frame.
pub(super) struct Contents {
    pub frames: Vec<Frame>,
    /// Where they end.
    pub end: usize,
    bytes: Bytes,
}

impl Contents {
    pub(super) fn read(folder: &Path, first: u64) -> io::Result<Self> {
        let mut contents =
            Self { frames: Vec::new(), end: 0, bytes: std::fs::read(path(folder, first))?.into() };
        while let Some(frame) = Frame::at(&contents.bytes, contents.end)
            .filter(|frame| frame.number == first + contents.frames.len() as u64)
        {
            contents.end += HEAD_BYTES + frame.record.len();
            contents.frames.push(frame);
        }
        Ok(contents)
    }

    /// Whether only zeros follow the frames.
    pub(super) fn is_clean(&self) -> bool {
        self.bytes[self.end..].iter().all(|&byte| byte == 0)
    }

    /// Whether the frame `number` lies in what follows. It is written only once the one before it is synced.
    pub(super) fn has_stray(&self, number: u64) -> bool {
        let is_named =
            |offset: &usize| self.bytes.get(offset + 8..offset + 16) == Some(&number.to_be_bytes());
        (self.end..self.bytes.len())
            .filter(is_named)
            .any(|offset| Frame::at(&self.bytes, offset).is_some())
    }
}

/// A file is named for the number of its first record.
pub(super) fn path(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first:020}.{EXTENSION}"))
}

/// The first number of each file, in order.
pub(super) fn list(folder: &Path) -> io::Result<Vec<u64>> {
    let mut firsts = Vec::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name();
        firsts.extend(
            name.to_str().and_then(|name| {
                name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse::<u64>().ok()
            }),
        );
    }
    firsts.sort_unstable();
    Ok(firsts)
}

/// The file that is written to.
pub(super) struct Tail {
    file: File,
    /// Where the next frame goes.
    pub end: u64,
    size: u64,
}

impl Tail {
    pub(super) fn create(folder: &Path, first: u64) -> io::Result<Self> {
        let file = File::create_new(path(folder, first))?;
        File::open(folder)?.sync_all()?;
        Ok(Self { file, end: 0, size: 0 })
    }

    /// Goes on after `contents`, without whatever a crash has left behind them.
    pub(super) fn resume(folder: &Path, first: u64, contents: &Contents) -> io::Result<Self> {
        let file = File::options().write(true).open(path(folder, first))?;
        let end = contents.end as u64;
        if !contents.is_clean() {
            file.set_len(end)?;
        }
        // The last writer may have died before its sync, and what it wrote counts from now on.
        file.sync_all()?;
        Ok(Self { size: file.metadata()?.len(), file, end })
    }

    pub(super) fn append(&mut self, number: u64, record: &[u8], keep_from: u64) -> io::Result<()> {
        let length = u32::try_from(record.len())
            .map_err(|_| io::Error::other("a record is limited to 4 GiB"))?;
        let end = self.end + (HEAD_BYTES + record.len()) as u64;
        let mut frame = Vec::with_capacity(HEAD_BYTES + record.len());
        frame.put_u32(length);
        frame.put_u32(crc32fast::hash(record));
        frame.put_u64(number);
        frame.put_u64(keep_from);
        frame.put_u32(crc32fast::hash(&frame));
        frame.put_slice(record);
        self.file.write_all_at(&frame, self.end)?;
        if end > self.size {
            self.size = end.next_multiple_of(GROWTH_BYTES);
            self.file.write_all_at(&vec![0; (self.size - end) as usize], end)?;
        }
        self.end = end;
        self.file.sync_data()
    }
}

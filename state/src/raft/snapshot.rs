//! A snapshot's framing, the same on disk and between servers.
//!
//! After a magic string and the format come chunks of length, running checksum and data, and
//! last an empty one. A chunk is checked before any of it is handed on, so no machine ever
//! parses damaged bytes.

use std::io::{self, BufWriter, Cursor, Read, Write};

use crc32fast::Hasher;

use super::LogStore;
use super::encoding::{FORMAT, check_format, damaged};

const MAGIC: &[u8; 15] = b"drover-snapshot";
const CHUNK_BYTES: usize = 256 << 10;

/// Starts the checksum from the index, so that one snapshot cannot pass for another.
fn checksum_for(index: u64) -> Hasher {
    let mut checksum = Hasher::new();
    checksum.update(&index.to_be_bytes());
    checksum
}

/// Stores what `fill` writes as the snapshot at `index`, and returns its size.
pub(super) fn save(
    store: &dyn LogStore,
    index: u64,
    mut fill: impl FnMut(&mut dyn Write) -> io::Result<()>,
) -> io::Result<u64> {
    let mut size = 0;
    store.write_snapshot(index, &mut |out| {
        out.write_all(MAGIC)?;
        out.write_all(&[FORMAT])?;
        let chunks = ChunkWriter { out, checksum: checksum_for(index), size: 0 };
        let mut buffered = BufWriter::with_capacity(CHUNK_BYTES, chunks);
        fill(&mut buffered)?;
        let mut chunks = buffered.into_inner().map_err(|error| error.into_error())?;
        size = chunks.size;
        chunks.put(&[])
    })?;
    Ok(size)
}

struct ChunkWriter<'a> {
    out: &'a mut dyn Write,
    checksum: Hasher,
    size: u64,
}

impl ChunkWriter<'_> {
    fn put(&mut self, chunk: &[u8]) -> io::Result<()> {
        let length = (chunk.len() as u32).to_be_bytes();
        self.checksum.update(&length);
        self.checksum.update(chunk);
        self.size += chunk.len() as u64;
        self.out
            .write_all([length, self.checksum.clone().finalize().to_be_bytes()].as_flattened())?;
        self.out.write_all(chunk)
    }
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.put(chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Yields a snapshot's checked contents.
pub(super) struct Reader<R> {
    source: R,
    checksum: Hasher,
    chunk: Cursor<Vec<u8>>,
    size: u64,
    ended: bool,
}

impl<R: Read> Reader<R> {
    pub(super) fn new(mut source: R, index: u64) -> io::Result<Self> {
        let mut head = [0; MAGIC.len() + 1];
        fill(&mut source, &mut head)?;
        if !head.starts_with(MAGIC) {
            return Err(damaged("this is not a snapshot"));
        }
        check_format("the snapshot", head[MAGIC.len()])?;
        let checksum = checksum_for(index);
        Ok(Self { source, checksum, chunk: Cursor::default(), size: 0, ended: false })
    }

    /// Checks whatever was left unread, and returns the size of the contents.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.size)
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let mut head = [[0; 4]; 2];
        fill(&mut self.source, head.as_flattened_mut())?;
        let [length, expected] = head.map(u32::from_be_bytes);
        if length as usize > CHUNK_BYTES {
            return Err(damaged("a chunk of the snapshot is too long"));
        }
        let mut chunk = std::mem::take(&mut self.chunk).into_inner();
        chunk.resize(length as usize, 0);
        fill(&mut self.source, &mut chunk)?;
        self.checksum.update(&head[0]);
        self.checksum.update(&chunk);
        if self.checksum.clone().finalize() != expected {
            return Err(damaged("the snapshot fails its checksum"));
        }
        self.size += u64::from(length);
        self.ended = chunk.is_empty();
        self.chunk = Cursor::new(chunk);
        Ok(())
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.next_chunk()?;
        }
        self.chunk.read(buffer)
    }
}

/// Reports an early end as damage, which a machine cannot mistake for the end of its data.
fn fill(source: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    source.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("the snapshot is cut short"),
        _ => error,
    })
}

//! The whole state as a stream of records.
//!
//! The stream is a byte for the format version, then records, the last of which is an end mark.
//! A record is its length in four bytes, big-endian, and then CBOR with named fields.
//! Each version of a job is written once, before the allocations that name it.

mod entries;

use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;

use drover_model::cbor;
use serde::Serialize;

use self::entries::{Entry, Restorer};
use crate::State;

/// The version of the snapshot's and the log entries' format that this build writes.
pub(crate) const FORMAT_VERSION: u8 = 1;

/// Why stored state could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// A newer Drover wrote it.
    #[error(
        "the data has format version {0}, and this build reads up to {FORMAT_VERSION}; upgrade Drover"
    )]
    Newer(u8),
    /// It is damaged or cut short.
    #[error("the data is damaged: {0}")]
    Damaged(String),
    /// The destination failed.
    #[error("cannot write the data: {0}")]
    Write(String),
}

impl FormatError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    fn unwritten(cause: impl ToString) -> Self {
        Self::Write(cause.to_string())
    }
}

pub(crate) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), FormatError> {
    cbor::encode(value, bytes).map_err(FormatError::unwritten)
}

fn write_record(
    record: &Entry<'_>,
    writer: &mut dyn Write,
    buffer: &mut Vec<u8>,
) -> Result<(), FormatError> {
    buffer.clear();
    encode(record, buffer)?;
    let length = u32::try_from(buffer.len()).map_err(FormatError::unwritten)?;
    writer
        .write_all(&length.to_be_bytes())
        .and_then(|()| writer.write_all(buffer))
        .map_err(FormatError::unwritten)
}

fn read_record(reader: &mut dyn Read, buffer: &mut Vec<u8>) -> Result<Entry<'static>, FormatError> {
    let mut length = [0; 4];
    reader.read_exact(&mut length).map_err(FormatError::damaged)?;
    buffer.clear();
    // A damaged length takes no more memory than there are bytes.
    reader
        .take(u32::from_be_bytes(length).into())
        .read_to_end(buffer)
        .map_err(FormatError::damaged)?;
    cbor::decode(buffer).map_err(FormatError::damaged)
}

/// Decodes records a batch at a time, up to the end mark or the first error.
struct Batches<'a> {
    reader: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// Set once there is no more.
    outcome: Option<Result<(), FormatError>>,
}

impl Iterator for Batches<'_> {
    type Item = Vec<Entry<'static>>;

    fn next(&mut self) -> Option<Self::Item> {
        const BATCH: usize = 128;
        let mut batch = Vec::with_capacity(BATCH);
        while batch.len() < BATCH && self.outcome.is_none() {
            match read_record(self.reader, &mut self.buffer) {
                Ok(record) => {
                    self.outcome = matches!(record, Entry::End).then_some(Ok(()));
                    batch.push(record);
                }
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }
}

pub(crate) fn read_version(reader: &mut dyn Read) -> Result<(), FormatError> {
    let mut version = [0];
    reader.read_exact(&mut version).map_err(FormatError::damaged)?;
    match version[0] {
        FORMAT_VERSION => Ok(()),
        0 => Err(FormatError::Damaged("it has no format version".to_owned())),
        newer => Err(FormatError::Newer(newer)),
    }
}

impl State {
    /// Streams all of it to `writer`, which should be buffered.
    ///
    /// The stream has no checksum. The Raft log adds one, and so should whoever else stores it.
    pub fn write_snapshot(&self, mut writer: impl Write) -> Result<(), FormatError> {
        writer.write_all(&[FORMAT_VERSION]).map_err(FormatError::unwritten)?;
        let mut buffer = Vec::new();
        self.each_entry(&mut |entry| write_record(&entry, &mut writer, &mut buffer))
    }

    /// Reads what [`State::write_snapshot`] wrote from `reader`, which should be buffered.
    ///
    /// This thread decodes the records while a second one fills the tables. If none can be started
    /// it does both, so that the result depends on nothing but the bytes.
    pub fn read_snapshot(mut reader: impl Read) -> Result<Self, FormatError> {
        Self::read_with(&mut reader, thread::Builder::new())
    }

    fn read_with(reader: &mut dyn Read, helper: thread::Builder) -> Result<Self, FormatError> {
        read_version(reader)?;
        let mut batches = Batches { reader, buffer: Vec::new(), outcome: None };
        let first = batches.next();
        let is_worth_a_thread = batches.outcome.is_none();
        let filled = thread::scope(|threads| {
            let (sender, decoded) = mpsc::sync_channel::<Vec<_>>(8);
            let fill = || Self::of_records(decoded.into_iter().flatten());
            let filler = is_worth_a_thread.then(|| helper.spawn_scoped(threads, fill));
            let mut all = first.into_iter().chain(&mut batches);
            let Some(Ok(filler)) = filler else { return Self::of_records(all.flatten()) };
            let _filler_tells_why = all.try_for_each(|batch| sender.send(batch));
            drop(sender);
            filler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        batches.outcome.unwrap_or(Ok(())).and(filled)
    }

    fn of_records(records: impl Iterator<Item = Entry<'static>>) -> Result<Self, FormatError> {
        let mut restorer = Restorer::default();
        for entry in records {
            match entry {
                Entry::End => return restorer.finish(),
                entry => restorer.add(entry)?,
            }
        }
        Err(FormatError::damaged("it has no end"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use drover_model::{Secret, testing};

    use super::*;

    #[test]
    fn a_snapshot_is_read_alike_when_no_thread_can_be_started() {
        let mut state = State::default();
        for node in (0..300).map(testing::node) {
            state.node_secrets.insert(node.id, Secret::new("secret"));
            state.put_node(Arc::new(node));
        }
        let mut bytes = Vec::new();
        state.write_snapshot(&mut bytes).unwrap();

        let impossible = || thread::Builder::new().stack_size(1 << 60);
        assert!(impossible().spawn(|| ()).is_err());
        assert_eq!(
            State::read_with(&mut &bytes[..], impossible()).unwrap().digest(),
            state.digest()
        );
    }
}

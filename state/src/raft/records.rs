//! The log as it is stored: numbered records, one for each sync.
//!
//! A record is never changed. Where a new leader overwrites entries, a later record repeats their
//! indexes, and reading the records in order gives the log.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use protobuf::Message as _;
use raft::eraftpb::{Entry, HardState};

use super::encoding::{FORMAT, Fields, check_format, damaged, put_bytes};
use super::{LogStore, Member, Members, Position, ServerId};

/// Marks an entry as a command, which tells an empty command from a leader's first entry.
const COMMAND: &[u8] = b"c";

pub(super) fn entry_of(command: Bytes) -> Entry {
    Entry { data: command, context: COMMAND.into(), ..Default::default() }
}

pub(super) fn command_in(entry: Entry) -> Option<Bytes> {
    (entry.context == COMMAND).then_some(entry.data)
}

/// The point up to which a snapshot stands in for the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Checkpoint {
    pub at: Position,
    pub members: Arc<Members>,
}

impl Checkpoint {
    /// A group is founded past index zero, so that whoever joins it is sent a snapshot, and with
    /// that the founders' names. The machine is empty here and needs no file.
    pub(super) const FOUNDING: Position = Position { index: 1, term: 1 };

    pub(super) fn has_snapshot(&self) -> bool {
        self.at.index > Self::FOUNDING.index
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.at.index);
        out.put_u64(self.at.term);
        out.put_u64(self.members.len() as u64);
        for (id, member) in self.members.iter() {
            out.put_u64(id.get());
            out.put_u8(member.voter.into());
            put_bytes(out, member.address.as_bytes());
        }
    }

    pub(super) fn decode(fields: &mut Fields) -> io::Result<Self> {
        let at = Position { index: fields.number()?, term: fields.number()? };
        let mut members = Members::new();
        for _ in 0..fields.number()? {
            let id =
                ServerId::new(fields.number()?).ok_or_else(|| damaged("a member has no id"))?;
            let voter = fields.byte()? != 0;
            let address = String::from_utf8(fields.bytes()?.into()).map_err(damaged)?;
            members.insert(id, Member { address, voter });
        }
        Ok(Self { at, members: Arc::new(members) })
    }
}

/// What one sync makes durable.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub number: u64,
    /// Records before this one are deleted in the same write.
    pub keep_from: u64,
    pub server: u64,
    pub hard_state: HardState,
    pub checkpoint: Option<Checkpoint>,
    pub entries: Vec<Entry>,
}

impl Record {
    pub(super) fn save(&self, store: &dyn LogStore) -> io::Result<()> {
        store.append(self.number, self.encode()?, self.keep_from)
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let size: usize = self.entries.iter().map(|entry| entry.data.len() + 48).sum();
        let mut out = Vec::with_capacity(size + 128);
        out.put_u8(FORMAT);
        let HardState { term, vote, commit, .. } = self.hard_state;
        for number in [self.number, self.keep_from, self.server, term, vote, commit] {
            out.put_u64(number);
        }
        out.put_u8(self.checkpoint.is_some().into());
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.encode(&mut out);
        }
        for entry in &self.entries {
            out.put_u64(entry.compute_size().into());
            entry.write_to_vec(&mut out)?;
        }
        out.put_u32(crc32fast::hash(&out));
        Ok(out)
    }

    fn decode(bytes: Bytes) -> io::Result<Self> {
        check_format("a log record", Fields(bytes.clone()).byte()?)?;
        let body = match bytes.split_last_chunk() {
            Some((body, sum)) if crc32fast::hash(body) == u32::from_be_bytes(*sum) => body,
            _ => return Err(damaged("a log record fails its checksum")),
        };
        let mut fields = Fields(bytes.slice_ref(body));
        fields.byte()?;
        let mut record = Self::default();
        let HardState { term, vote, commit, .. } = &mut record.hard_state;
        let head = [&mut record.number, &mut record.keep_from, &mut record.server];
        for number in head.into_iter().chain([term, vote, commit]) {
            *number = fields.number()?;
        }
        if fields.byte()? != 0 {
            record.checkpoint = Some(Checkpoint::decode(&mut fields)?);
        }
        while !fields.0.is_empty() {
            record.entries.push(Entry::parse_from_carllerche_bytes(&fields.bytes()?)?);
        }
        Ok(record)
    }
}

/// Adds `new` to `entries`, in place of any that stand at or past its first index.
pub(super) fn overwrite(entries: &mut Vec<Entry>, new: impl IntoIterator<Item = Entry>) {
    let mut new = new.into_iter().peekable();
    if let Some(first) = new.peek() {
        entries.truncate(entries.partition_point(|entry| entry.index < first.index));
    }
    entries.extend(new);
}

/// Numbers the records, and knows which of them a checkpoint makes needless.
#[derive(Debug, Default)]
pub(super) struct RecordLog {
    first: u64,
    /// The last index in each stored record, or zero where it has no entries.
    last_indexes: VecDeque<u64>,
}

impl RecordLog {
    /// Gives `record` its place. If it `replaces_log`, no earlier record is kept.
    pub(super) fn enter(&mut self, record: &mut Record, replaces_log: bool) {
        if let Some(checkpoint) = &record.checkpoint {
            let needless = |last: &&u64| replaces_log || **last <= checkpoint.at.index;
            let count = self.last_indexes.iter().take_while(needless).count();
            self.last_indexes.drain(..count);
            self.first += count as u64;
        }
        record.keep_from = self.first;
        record.number = self.first + self.last_indexes.len() as u64;
        self.last_indexes.push_back(record.entries.last().map_or(0, |entry| entry.index));
    }
}

/// What a store's records add up to.
#[derive(Debug, Default)]
pub(super) struct Recovered {
    pub record_log: RecordLog,
    /// Whose log it is, unless it is empty.
    pub server: Option<u64>,
    pub hard_state: HardState,
    pub checkpoint: Checkpoint,
    pub entries: Vec<Entry>,
}

impl Recovered {
    pub(super) fn from_records(records: Vec<Bytes>) -> io::Result<Self> {
        let mut log = Self::default();
        let mut keep_from = 0;
        for bytes in records {
            let record = Record::decode(bytes)?;
            let record_log = &mut log.record_log;
            if log.server.replace(record.server).is_none() {
                record_log.first = record.number;
            }
            let expected = record_log.first + record_log.last_indexes.len() as u64;
            if record.number != expected {
                return Err(damaged(format_args!("log record {expected} is missing")));
            }
            record_log.last_indexes.push_back(record.entries.last().map_or(0, |entry| entry.index));
            keep_from = record.keep_from;
            log.hard_state = record.hard_state;
            log.checkpoint = record.checkpoint.unwrap_or(log.checkpoint);
            overwrite(&mut log.entries, record.entries);
        }
        let start = log.checkpoint.at.index;
        log.entries.retain(|entry| entry.index > start);
        let unbroken = log.entries.iter().zip(start + 1..).all(|(entry, at)| entry.index == at);
        let committed = start..=start + log.entries.len() as u64;
        if keep_from != log.record_log.first
            || !unbroken
            || !committed.contains(&log.hard_state.commit)
        {
            return Err(damaged("the log has a gap"));
        }
        Ok(log)
    }

    /// Whether both hold the same log, however their records divide it.
    pub(super) fn is_same_log(&self, other: &Self) -> bool {
        let Self { record_log: _, server, hard_state, checkpoint, entries } = self;
        (server, hard_state, checkpoint, entries)
            == (&other.server, &other.hard_state, &other.checkpoint, &other.entries)
    }

    /// Writes the log to an empty store. Each record costs a sync, so it makes few and large ones.
    pub(super) fn copy_to(&self, store: &dyn LogStore) -> io::Result<()> {
        const RECORD_BYTES: usize = 1 << 20;
        let Some(server) = self.server else { return Ok(()) };
        let empty = |number| Record {
            number,
            server,
            hard_state: self.hard_state.clone(),
            ..Record::default()
        };
        let mut record = Record { checkpoint: Some(self.checkpoint.clone()), ..empty(0) };
        let mut bytes = 0;
        for entry in &self.entries {
            if bytes >= RECORD_BYTES {
                record.save(store)?;
                record = empty(record.number + 1);
                bytes = 0;
            }
            bytes += entry.compute_size() as usize;
            record.entries.push(entry.clone());
        }
        record.save(store)
    }
}

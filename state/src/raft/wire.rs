//! Messages between servers, checked before raft-rs, which trusts them, sees them.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use protobuf::Message as _;
use raft::eraftpb::{ConfChange, Entry, EntryType, Message, MessageType};

use super::encoding::{FORMAT, Fields, check_format, damaged, put_bytes};
use super::records::Checkpoint;
use super::{LogStore, ServerId, membership, snapshot};

const MAX_OFFER_BYTES: u64 = 1 << 20;

pub(super) fn encode(message: &Message) -> io::Result<Vec<u8>> {
    let mut out = Vec::with_capacity(1 + message.compute_size() as usize);
    out.push(FORMAT);
    message.write_to_vec(&mut out)?;
    Ok(out)
}

fn parse(bytes: &[u8], to: ServerId) -> io::Result<Message> {
    let (format, body) = bytes.split_first().ok_or_else(|| damaged("the message is empty"))?;
    check_format("the message", *format)?;
    let message = Message::parse_from_bytes(body).map_err(damaged)?;
    if message.to != to.get() || message.from == 0 || message.from == to.get() {
        let Message { from, to: meant_for, .. } = message;
        return Err(io::Error::other(format!("it is from {from} for {meant_for}; this is {to}")));
    }
    Ok(message)
}

pub(super) fn decode(bytes: &[u8], to: ServerId) -> io::Result<Message> {
    use MessageType::*;
    let message = parse(bytes, to)?;
    let expected = match message.msg_type {
        MsgAppend => (message.entries.iter().zip(1..)).all(|(entry, offset)| {
            message.index.checked_add(offset) == Some(entry.index) && is_readable(entry)
        }),
        MsgAppendResponse | MsgHeartbeat | MsgHeartbeatResponse | MsgTimeoutNow => true,
        MsgRequestVote | MsgRequestPreVote => true,
        MsgRequestVoteResponse | MsgRequestPreVoteResponse => true,
        _ => false,
    };
    if !expected || message.term == 0 {
        return Err(damaged(format_args!("no peer sends such a {:?}", message.msg_type)));
    }
    Ok(message)
}

/// An entry that is found to be damaged only once it is committed would stop the replica for good.
fn is_readable(entry: &Entry) -> bool {
    match entry.entry_type {
        EntryType::EntryNormal => true,
        EntryType::EntryConfChange => ConfChange::parse_from_bytes(&entry.data).is_ok(),
        EntryType::EntryConfChangeV2 => false,
    }
}

/// The checkpoint that a snapshot's offer describes.
pub(super) fn checkpoint_of(snapshot: &raft::eraftpb::Snapshot) -> io::Result<Checkpoint> {
    Checkpoint::decode(&mut Fields(snapshot.data.clone()))
}

/// Describes a snapshot to raft-rs. The contents travel apart from this.
pub(super) fn describe(checkpoint: &Checkpoint) -> raft::eraftpb::Snapshot {
    let mut data = Vec::new();
    checkpoint.encode(&mut data);
    let mut snapshot = raft::eraftpb::Snapshot { data: Bytes::from(data), ..Default::default() };
    let metadata = snapshot.mut_metadata();
    metadata.index = checkpoint.at.index;
    metadata.term = checkpoint.at.term;
    metadata.set_conf_state(membership::conf_state(&checkpoint.members));
    snapshot
}

/// The stream that carries a snapshot to a peer: the leader's offer, then the stored file.
pub(super) fn snapshot_stream(
    store: &dyn LogStore,
    offer: &Message,
) -> io::Result<Box<dyn Read + Send>> {
    let mut head = Vec::new();
    put_bytes(&mut head, &encode(offer)?);
    let file = store.read_snapshot(offer.get_snapshot().get_metadata().index)?;
    Ok(Box::new(Cursor::new(head).chain(file)))
}

/// Checks and stores the snapshot in `stream`, and returns the offer that came with it.
pub(super) fn receive_snapshot(
    store: &dyn LogStore,
    to: ServerId,
    mut stream: impl Read,
) -> io::Result<Message> {
    let mut length = [0; 8];
    stream.read_exact(&mut length)?;
    let length = u64::from_be_bytes(length);
    if length > MAX_OFFER_BYTES {
        return Err(damaged("the snapshot's offer is too long"));
    }
    let mut head = vec![0; length as usize];
    stream.read_exact(&mut head)?;
    let mut offer = parse(&head, to)?;
    let checkpoint = checkpoint_of(offer.get_snapshot())?;
    if offer.msg_type != MessageType::MsgSnapshot || offer.term == 0 || !checkpoint.has_snapshot() {
        return Err(damaged("the stream does not open with a snapshot's offer"));
    }
    offer.set_snapshot(describe(&checkpoint));
    let mut contents = snapshot::Reader::new(stream, checkpoint.at.index)?;
    snapshot::save(store, checkpoint.at.index, |out| io::copy(&mut contents, out).map(drop))?;
    Ok(offer)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A million starts of a group in field 100, which no message has.
    fn nested_groups() -> Vec<u8> {
        [0xa3, 0x06].repeat(1_000_000)
    }

    /// `inner` as the field `number`, with a length of four bytes.
    fn field(number: u8, inner: &[u8]) -> Vec<u8> {
        let length = [0, 7, 14, 21].map(|shift| (inner.len() >> shift) as u8 & 0x7f);
        let head =
            [number << 3 | 2, length[0] | 0x80, length[1] | 0x80, length[2] | 0x80, length[3]];
        [&head, inner].concat()
    }

    fn append(entries: Vec<Entry>) -> Vec<u8> {
        let msg_type = MessageType::MsgAppend;
        let entries = entries.into();
        encode(&Message { msg_type, from: 2, to: 1, term: 1, entries, ..Default::default() })
            .unwrap()
    }

    /// Some versions of protobuf skip such groups by recursion, and overflow the stack.
    #[test]
    fn deeply_nested_groups_are_refused_wherever_they_stand() {
        let to = ServerId::new(1).unwrap();
        let groups = nested_groups();
        assert!(decode(&append(Vec::new()), to).is_ok());
        let in_entry = field(7, &groups);
        let in_snapshot = field(9, &groups);
        let in_members = field(9, &field(2, &field(1, &groups)));
        for tail in [&groups, &in_entry, &in_snapshot, &in_members] {
            let message = [&append(Vec::new()), &tail[..]].concat();
            assert!(decode(&message, to).unwrap_err().to_string().contains("wire type"));
        }
        // As the log on disk reads its entries.
        assert!(Entry::parse_from_carllerche_bytes(&groups.into()).is_err());
    }

    #[test]
    fn a_change_of_members_that_cannot_be_read_never_enters_the_log() {
        let change = |data: Vec<u8>| {
            let entry_type = EntryType::EntryConfChange;
            let data = data.into();
            let entry = Entry { entry_type, index: 1, term: 1, data, ..Default::default() };
            decode(&append(vec![entry]), ServerId::new(1).unwrap())
        };
        assert!(change(Vec::new()).is_ok());
        assert!(change(nested_groups()).is_err());
    }
}

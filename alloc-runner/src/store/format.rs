//! A record's bytes: a version, CBOR with field names, and a checksum of both.

use drover_model::{Allocation, cbor};

use crate::runner::Progress;

pub(crate) const VERSION: u8 = 1;

pub(crate) enum Unreadable {
    Newer(u8),
    Damaged(String),
}

pub(crate) fn encode(alloc: &Allocation, progress: &Progress) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    cbor::encode(&(alloc, progress), &mut bytes).map_err(std::io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<(Allocation, Progress), Unreadable> {
    let sound =
        bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    match sound.and_then(|(body, _)| body.split_first()) {
        None => Err(Unreadable::Damaged("its checksum is wrong".into())),
        Some((&version, _)) if version > VERSION => Err(Unreadable::Newer(version)),
        Some((_, body)) => {
            cbor::decode(body).map_err(|error| Unreadable::Damaged(error.to_string()))
        }
    }
}

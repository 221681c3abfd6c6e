//! A record's bytes: a version, CBOR with field names, and a checksum of both.

use drover_model::Allocation;
use serde::Serialize;

use crate::runner::Progress;

pub(crate) const VERSION: u8 = 1;

pub(crate) enum Unreadable {
    Newer(u8),
    Damaged(String),
}

pub(crate) fn encode(
    alloc: &Allocation,
    progress: &Progress,
) -> Result<Vec<u8>, minicbor_serde::error::EncodeError<std::convert::Infallible>> {
    let mut bytes = vec![VERSION];
    // Or a JSON null in a driver's `config` would come back as an empty list.
    (alloc, progress)
        .serialize(minicbor_serde::Serializer::new(&mut bytes).serialize_unit_as_null(true))?;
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
            minicbor_serde::from_slice(body).map_err(|error| Unreadable::Damaged(error.to_string()))
        }
    }
}

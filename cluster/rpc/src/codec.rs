//! Values on the wire: CBOR with named fields, so that either side can gain some.

use std::any::TypeId;

use minicbor::Decoder;
use minicbor::data::Type;
use minicbor::decode::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::CallError;

/// Room for a job at its own limit of nesting, and too little to exhaust a stack.
const MAX_DEPTH: usize = 96;

pub(crate) fn encode<T: Serialize + 'static>(
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), CallError> {
    let mut serializer = minicbor_serde::Serializer::new(bytes);
    // To serde a JSON null is a unit, which would come back as a list. But `()` is read only as one.
    serializer.serialize_unit_as_null(TypeId::of::<T>() != TypeId::of::<()>());
    value.serialize(&mut serializer).map(drop).map_err(CallError::internal)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    check_depth(bytes).map_err(|error| error.to_string())?;
    minicbor_serde::from_slice(bytes).map_err(|error| error.to_string())
}

/// Decoding recurses as deep as its input says, so that is looked at first.
fn check_depth(bytes: &[u8]) -> Result<(), Error> {
    // How many items each open list or map has left; `None` if a mark ends it.
    let (mut decoder, mut open) = (Decoder::new(bytes), vec![Some(1_u64)]);
    while let Some(left) = open.last_mut() {
        if *left == Some(0) {
            open.pop();
            continue;
        }
        *left = left.map(|left| left - 1);
        match decoder.datatype()? {
            Type::Break if left.is_none() => {
                decoder.set_position(decoder.position() + 1);
                open.pop();
            }
            Type::Array | Type::ArrayIndef => open.push(decoder.array()?),
            Type::Map | Type::MapIndef => {
                open.push(decoder.map()?.map(|entries| entries.saturating_mul(2)))
            }
            unused @ (Type::Tag | Type::Break) => return Err(Error::type_mismatch(unused)),
            _ => decoder.skip()?,
        }
        if open.len() > MAX_DEPTH {
            return Err(Error::message("it is nested too deeply"));
        }
    }
    Ok(())
}

//! Values on the wire.

use std::any::TypeId;

use drover_model::cbor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::CallError;

pub(crate) fn encode<T: Serialize + 'static>(
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), CallError> {
    // `()` is read only from an empty list.
    match TypeId::of::<T>() == TypeId::of::<()>() {
        true => cbor::encode(&Vec::<u8>::new(), bytes),
        false => cbor::encode(value, bytes),
    }
    .map_err(CallError::internal)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    cbor::decode(bytes).map_err(|error| error.to_string())
}

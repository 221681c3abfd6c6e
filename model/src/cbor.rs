//! CBOR with named fields, in which Drover stores and sends its records, so that they can gain fields.

use std::convert::Infallible;

use minicbor::Decoder;
use minicbor::data::Type;
use minicbor::decode::Error;
use minicbor_serde::error::{DecodeError, EncodeError};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for a job at its own limit of nesting, and too little to exhaust a stack.
const MAX_DEPTH: usize = 96;

/// minicbor's own writer for a `Vec` is a call for each byte or two, which takes a quarter of the time.
struct Inlined<'a>(&'a mut Vec<u8>);

impl minicbor::encode::Write for Inlined<'_> {
    type Error = Infallible;

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Appends the encoding of `value` to `bytes`.
pub fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), EncodeError<Infallible>> {
    let mut serializer = minicbor_serde::Serializer::new(Inlined(bytes));
    // To serde a JSON null is a unit, which would otherwise come back as an empty list.
    value.serialize(serializer.serialize_unit_as_null(true)).map(drop)
}

/// Decodes untrusted bytes, rejecting input that is nested too deeply.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    if !is_plainly_shallow(bytes) {
        check_depth(bytes)?;
    }
    decode_own(bytes)
}

/// Like [`decode`], but skips the depth check. Only for checksummed data that Drover encoded.
pub fn decode_own<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    minicbor_serde::from_slice(bytes)
}

/// Whether too few of the bytes could open a list, a map or a tag for them to nest too deeply.
///
/// That settles it for most records, in a fraction of the time that walking them takes.
fn is_plainly_shallow(bytes: &[u8]) -> bool {
    const WORTH_COUNTING: usize = 1024;
    let openers = || bytes.iter().map(|byte| u16::from(matches!(byte, 0x80..=0xdb))).sum::<u16>();
    bytes.len() <= WORTH_COUNTING && usize::from(openers()) < MAX_DEPTH
}

/// Decoding recurses as deep as its input says, so that is looked at first.
fn check_depth(bytes: &[u8]) -> Result<(), Error> {
    // How many items each open list or map has left; `None` if a mark ends it.
    let mut decoder = Decoder::new(bytes);
    let mut open = vec![Some(1_u64)];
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

//! Hashes, UUIDs and decryption.

use sha2::Digest;
use uuid::{Builder, Uuid};

use super::{Call, Function, Outcome, failed, function};

pub(super) const FUNCTIONS: &[Function] = &[
    #[cfg(feature = "crypto")]
    function("bcrypt", 1..=2, bcrypt),
    function("md5", 1..=1, digest::<md5::Md5>),
    #[cfg(feature = "crypto")]
    function("rsadecrypt", 2..=2, rsadecrypt),
    function("sha1", 1..=1, digest::<sha1::Sha1>),
    function("sha256", 1..=1, digest::<sha2::Sha256>),
    function("sha512", 1..=1, digest::<sha2::Sha512>),
    function("uuidv4", 0..=0, |_| {
        Ok(Builder::from_random_bytes(rand::random()).into_uuid().to_string().into())
    }),
    function("uuidv5", 2..=2, uuidv5),
];

fn digest<D: Digest>(call: &Call<'_>) -> Outcome {
    Ok(hex::encode(D::digest(call.text(0)?.as_bytes())).into())
}

fn uuidv5(call: &Call<'_>) -> Outcome {
    let namespace = match &*call.text(0)? {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| call.args[0].is_not("dns, url, oid, x500 or a UUID"))?,
    };
    let hash =
        sha1::Sha1::new().chain_update(namespace).chain_update(call.text(1)?.as_bytes()).finalize();
    Ok(Builder::from_sha1_bytes(hash[..16].try_into().map_err(failed)?)
        .into_uuid()
        .to_string()
        .into())
}

#[cfg(feature = "crypto")]
fn bcrypt(call: &Call<'_>) -> Outcome {
    const STEPS_PER_ROUND: usize = 900;
    let cost = call.args.get(1).map_or(Ok(10), crate::value::Value::whole)?;
    let cost = if cost < 4 { 10 } else { cost.min(31) as u32 };
    call.budget.work(STEPS_PER_ROUND.saturating_mul(1 << cost))?;
    let hash =
        bcrypt::non_truncating_hash_with_salt(call.text(0)?.as_bytes(), cost, rand::random());
    Ok(hash.map_err(failed)?.format_for_version(bcrypt::Version::TwoA).into())
}

#[cfg(feature = "crypto")]
fn rsadecrypt(call: &Call<'_>) -> Outcome {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rsa::pkcs1::DecodeRsaPrivateKey;

    let pem = call.text(1)?;
    // The time grows with the cube of the key's length.
    call.budget.work((pem.len() / 32).saturating_pow(3))?;
    let key = rsa::PrivateKey::from_pkcs1_pem(pem.trim())
        .map_err(|_| failed("the key is not an RSA private key in PKCS #1 PEM"))?;
    let sealed = BASE64_STANDARD.decode(call.text(0)?.replace(['\r', '\n'], "")).map_err(failed)?;
    Ok(String::from_utf8_lossy(&key.decrypt(rsa::Pkcs1v15Encrypt, &sealed).map_err(failed)?)
        .into_owned()
        .into())
}

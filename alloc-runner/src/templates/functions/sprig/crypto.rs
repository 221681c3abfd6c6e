//! Sprig's functions for digests, passwords and AES.

use aes::Aes256;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::templates::functions::encoding::{decode, digest, sign};
use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::strings::text_from;

/// The steps that a slow hash or a new key counts for.
pub(super) const SLOW_STEPS: u64 = 100_000;
const BCRYPT_COST: u32 = 10;
const BLOCK: usize = 16;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_sha1sum", 1..=1, digest::<sha1::Sha1>),
    ("sprig_sha512sum", 1..=1, digest::<sha2::Sha512>),
    ("sprig_adler32sum", 1..=1, |call| {
        Ok(adler2::adler32_slice(&call.bytes(0)?).to_string().into())
    }),
    ("sprig_bcrypt", 1..=1, |call| Ok(hash(call, 0)?.into())),
    ("sprig_htpasswd", 2..=2, |call| match call.text(0)? {
        user if user.contains(':') => Ok(format!("invalid username: {user}").into()),
        user => Ok(format!("{user}:{}", hash(call, 1)?).into()),
    }),
    ("sprig_derivePassword", 5..=5, derive_password),
    ("sprig_encryptAES", 2..=2, encrypt),
    ("sprig_decryptAES", 2..=2, decrypt),
];

fn hash(call: &Call<'_>, position: usize) -> Result<String, String> {
    call.scope.spend(SLOW_STEPS)?;
    let hash =
        bcrypt::non_truncating_hash_with_salt(call.bytes(position)?, BCRYPT_COST, rand::random());
    let hash = hash.map_err(|_| "the password is too long for bcrypt")?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

/// The Master Password algorithm's patterns for a type of password.
fn patterns(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        "long" => {
            "CvcvnoCvcvCvcv CvcvCvcvnoCvcv CvcvCvcvCvcvno CvccnoCvcvCvcv CvccCvcvnoCvcv \
             CvccCvcvCvcvno CvcvnoCvccCvcv CvcvCvccnoCvcv CvcvCvccCvcvno CvcvnoCvcvCvcc \
             CvcvCvcvnoCvcc CvcvCvcvCvccno CvccnoCvccCvcv CvccCvccnoCvcv CvccCvccCvcvno \
             CvcvnoCvccCvcc CvcvCvccnoCvcc CvcvCvccCvccno CvccnoCvcvCvcc CvccCvcvnoCvcc \
             CvccCvcvCvccno"
        }
        "medium" => "CvcnoCvc CvcCvcno",
        "short" => "Cvcn",
        "basic" => "aaanaaan aannaaan aaannaaa",
        "pin" => "nnnn",
        _ => return None,
    })
}

/// What a letter of such a pattern may become.
fn choices(class: u8) -> &'static [u8] {
    match class {
        b'C' => b"BCDFGHJKLMNPQRSTVWXYZ",
        b'v' => b"aeiou",
        b'c' => b"bcdfghjklmnpqrstvwxyz",
        b'a' => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz",
        b'n' => b"0123456789",
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()",
    }
}

/// Its arguments are a counter, a type, a password, a user and a site.
fn derive_password(call: &Call<'_>) -> Outcome {
    let Some(patterns) = patterns(call.text(1)?) else {
        return Ok(format!("cannot find password template {}", call.text(1)?).into());
    };
    call.scope.spend(SLOW_STEPS)?;
    let scoped = |name: Vec<u8>| {
        [b"com.lyndir.masterpassword", &(name.len() as u32).to_be_bytes()[..], &name].concat()
    };
    let mut key = [0; 64];
    let cost = scrypt::Params::new(15, 8, 2).map_err(|it| it.to_string())?;
    scrypt::scrypt(&call.bytes(2)?, &scoped(call.bytes(3)?), &cost, &mut key)
        .map_err(|it| it.to_string())?;
    let site = [scoped(call.bytes(4)?), (call.count(0)? as u32).to_be_bytes().into()].concat();
    let seed: Vec<usize> = sign(&key, &site).as_ref().iter().map(|byte| (*byte).into()).collect();
    let patterns = Vec::from_iter(patterns.split(' '));
    let classes = patterns[seed[0] % patterns.len()].bytes().map(choices);
    let letters = classes.zip(&seed[1..]).map(|(all, number)| char::from(all[number % all.len()]));
    Ok(String::from_iter(letters).into())
}

/// The password is the key itself, cut or filled with zeros.
fn cipher(call: &Call<'_>) -> Result<Aes256, String> {
    let mut key = [0; 32];
    key.iter_mut().zip(call.bytes(0)?).for_each(|(slot, byte)| *slot = byte);
    Ok(Aes256::new(&key.into()))
}

fn mixed(a: [u8; BLOCK], b: [u8; BLOCK]) -> [u8; BLOCK] {
    std::array::from_fn(|at| a[at] ^ b[at])
}

/// In CBC mode with PKCS #7 padding, after a random first block.
fn encrypt(call: &Call<'_>) -> Outcome {
    let cipher = cipher(call)?;
    let mut plain = call.bytes(1)?;
    if plain.is_empty() {
        return Ok("".into());
    }
    let padding = BLOCK - plain.len() % BLOCK;
    plain.resize(plain.len() + padding, padding as u8);
    let mut sealed: Vec<[u8; BLOCK]> = vec![rand::random()];
    for block in plain.as_chunks().0 {
        let mut block = mixed(*block, sealed[sealed.len() - 1]).into();
        cipher.encrypt_block(&mut block);
        sealed.push(block.into());
    }
    Ok(BASE64_STANDARD.encode(sealed.as_flattened()).into())
}

fn decrypt(call: &Call<'_>) -> Outcome {
    let cipher = cipher(call)?;
    let sealed = decode(call.text(1)?, &base64::alphabet::STANDARD)?;
    let (blocks, rest) = sealed.as_chunks::<BLOCK>();
    let mut plain = Vec::new();
    for pair in blocks.windows(2) {
        let mut block = pair[1].into();
        cipher.decrypt_block(&mut block);
        plain.extend(mixed(block.into(), pair[0]));
    }
    let end = plain.len().checked_sub(plain.last().copied().unwrap_or(0).into());
    let end = end.filter(|_| rest.is_empty()).ok_or("the text was not encrypted with that key")?;
    Ok(text_from(&plain[..end]).into())
}

//! AES-256-GCM under one key.

use drover_model::{KeyId, Sealed};
use drover_rpc::CallError;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

pub(crate) struct Cipher {
    id: KeyId,
    key: LessSafeKey,
}

impl Cipher {
    pub(super) fn random_key() -> [u8; 32] {
        rand::random()
    }

    pub(super) fn new(id: KeyId, key: &[u8]) -> Result<Self, CallError> {
        let key = UnboundKey::new(&AES_256_GCM, key)
            .map_err(|_| CallError::internal(format!("key {id} does not have 32 bytes")))?;
        Ok(Self { id, key: LessSafeKey::new(key) })
    }

    /// Encrypts `plain` with `place` as associated data, which decryption must match.
    pub(crate) fn seal(&self, plain: &[u8], place: &str) -> Result<Sealed, CallError> {
        let nonce = rand::random::<[u8; NONCE_LEN]>();
        let mut bytes = plain.to_vec();
        let sealed = self.key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(place),
            &mut bytes,
        );
        sealed.map_err(|_| CallError::internal(format!("cannot encrypt {place}")))?;
        Ok(Sealed::new(self.id, [&nonce[..], &bytes].concat()))
    }

    pub(crate) fn open(&self, sealed: &Sealed, place: &str) -> Result<Vec<u8>, CallError> {
        let opened = sealed.bytes.split_first_chunk().and_then(|(nonce, rest)| {
            self.key
                .open_in_place(
                    Nonce::assume_unique_for_key(*nonce),
                    Aad::from(place),
                    &mut rest.to_vec(),
                )
                .ok()
                .map(|plain| plain.to_vec())
        });
        opened.ok_or_else(|| {
            CallError::internal(format!(
                "key {} does not open {place}: one of them is damaged",
                self.id
            ))
        })
    }
}

//! Random numbers that differ between plans, even if the caller seeds each plan alike.

use std::convert::Infallible;

use rand::{Rng, TryRng};

/// A generator, and the bits to flip in all that it gives.
pub(super) struct Salted<'a, R>(pub(super) &'a mut R, pub(super) u64);

impl<R: Rng> TryRng for Salted<'_, R> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.next_u32() ^ self.1 as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.next_u64() ^ self.1)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand::rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

//! How many connections each address has open.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

/// Counts a listener's connections by their addresses.
#[derive(Debug)]
pub struct PerAddress {
    limit: Option<usize>,
    /// Each connection holds a clone, so the count is right however it ends.
    tokens: HashMap<IpAddr, Arc<()>>,
}

impl PerAddress {
    /// Lets each address have `limit` connections, or any number.
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, tokens: HashMap::new() }
    }

    /// Returns a guard to hold while the connection is open; `None` if `address` is at its limit.
    pub fn admit(&mut self, address: IpAddr) -> Option<impl Send + Sync + use<>> {
        if self.tokens.len() == self.tokens.capacity() && !self.tokens.contains_key(&address) {
            self.tokens.retain(|_, token| Arc::strong_count(token) > 1);
        }
        let token = self.tokens.entry(address).or_default();
        self.limit.is_none_or(|limit| Arc::strong_count(token) <= limit).then(|| Arc::clone(token))
    }
}

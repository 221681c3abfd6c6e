//! A limit on each caller's rate of calls.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use drover_rpc::{CallError, ErrorKind};

use super::Label;
use crate::RateLimit;
use crate::server::lock;

/// For each caller, when it will have its whole burst again.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<HashMap<Label, Instant>>);

impl Throttle {
    pub(super) fn admit(
        &self,
        limit: RateLimit,
        caller: Label,
        now: Instant,
    ) -> Result<(), CallError> {
        let mut rested = lock(&self.0);
        let cost = Duration::from_secs(1) / limit.per_second.get();
        // A caller with a full burst needs no entry, so the table holds only recent callers.
        if rested.len() == rested.capacity() && !rested.contains_key(&caller) {
            rested.retain(|_, time| *time > now);
        }
        let next = rested.get(&caller).map_or(now, |time| now.max(*time)) + cost;
        if next > now + cost * limit.burst.get() {
            return Err(CallError::new(
                ErrorKind::Throttled,
                format!("{caller} is limited to {} requests a second", limit.per_second),
            ));
        }
        rested.insert(caller, next);
        Ok(())
    }
}

//! The clock of the term in which this server leads.

use std::sync::Mutex;

use drover_control::{LeaderClock, Now, Time};
use drover_model::Period;

use crate::server::lock;

#[derive(Default)]
pub(crate) struct TermClock(Mutex<Option<LeaderClock>>);

impl TermClock {
    /// `None` while this server does not lead.
    pub(crate) fn time(&self) -> Option<Time> {
        // Read under the lock, so that no reading is older than the last pulse.
        lock(&self.0).as_ref().map(|clock| clock.read(Now::read()))
    }

    pub(super) fn start(&self, term: u64, interval: Period) {
        *lock(&self.0) = Some(LeaderClock::new(term, Now::read(), interval));
    }

    pub(super) fn stop(&self) {
        *lock(&self.0) = None;
    }

    /// Runs where heartbeats are answered, so that the time stands still while they are not.
    pub(super) async fn keep_pulsing(&self, interval: Period) {
        loop {
            tokio::time::sleep(interval.as_duration()).await;
            if let Some(clock) = lock(&self.0).as_mut() {
                clock.pulse(Now::read());
            }
        }
    }
}

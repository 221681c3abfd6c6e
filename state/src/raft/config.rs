//! A replica's settings.

use std::ops::Range;
use std::time::Duration;

use super::{Failure, Member, Members, ServerId};

const TICKS_PER_HEARTBEAT: usize = 2;

/// A replica's startup settings, timeouts and limits.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) id: ServerId,
    pub(super) bootstrap: Members,
    pub(super) election_timeout: Range<Duration>,
    pub(super) snapshot_after_bytes: u64,
    pub(super) queue_limit: u16,
    heartbeat: Duration,
}

impl Config {
    /// Reopens what the store holds or, if it is empty, waits to be added to a group.
    pub fn new(id: ServerId) -> Self {
        Self {
            id,
            bootstrap: Members::new(),
            election_timeout: Duration::from_millis(475)..Duration::from_millis(700),
            snapshot_after_bytes: 8 << 20,
            queue_limit: 4096,
            heartbeat: Duration::from_millis(50),
        }
    }

    /// Founds a group of these voters if the store is empty. Every founder must get the same list.
    pub fn bootstrap<A: Into<String>>(
        mut self,
        voters: impl IntoIterator<Item = (ServerId, A)>,
    ) -> Self {
        let voter = |address: A| Member { address: address.into(), voter: true };
        self.bootstrap = voters.into_iter().map(|(id, address)| (id, voter(address))).collect();
        self
    }

    /// The interval between a leader's heartbeats. The default is 50 ms.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.heartbeat = interval;
        self
    }

    /// The range from which a follower picks its election timeout: 475 to 700 ms by default.
    pub fn election_timeout(mut self, range: Range<Duration>) -> Self {
        self.election_timeout = range;
        self
    }

    /// Compacts the log once it has grown by this much (8 MiB by default) and by half of the
    /// last snapshot. Snapshots then cost in proportion to what is written, and a restart replays little.
    pub fn snapshot_after_bytes(mut self, bytes: u64) -> Self {
        self.snapshot_after_bytes = bytes;
        self
    }

    /// The limit on queued proposals, and separately on queued reads. The default is 4,096.
    pub fn queue_limit(mut self, limit: u16) -> Self {
        self.queue_limit = limit;
        self
    }

    pub(super) fn tick(&self) -> Duration {
        self.heartbeat / TICKS_PER_HEARTBEAT as u32
    }

    pub(super) fn election_ticks(&self) -> Range<usize> {
        let ticks = |span: Duration| span.div_duration_f64(self.tick()).round() as usize;
        ticks(self.election_timeout.start)..ticks(self.election_timeout.end)
    }

    pub(super) fn to_raft(&self, applied: u64) -> Result<raft::Config, Failure> {
        let election = self.election_ticks();
        let refuse = |reason: &str| Err(Failure::Config(reason.to_owned()));
        if self.heartbeat < Duration::from_millis(1) {
            return refuse("the heartbeat must be at least 1 ms");
        }
        if election.start < 3 * TICKS_PER_HEARTBEAT || election.is_empty() {
            return refuse(
                "election timeouts must start at three heartbeats, and span half of one",
            );
        }
        if !self.bootstrap.is_empty() && !self.bootstrap.contains_key(&self.id) {
            return refuse("the founding voters must include this server");
        }
        Ok(raft::Config {
            id: self.id.get(),
            applied,
            heartbeat_tick: TICKS_PER_HEARTBEAT,
            // A follower refuses votes for this long after a heartbeat. Were it as long as the
            // shortest timeout, a follower whose clock lags would turn down the first candidate.
            election_tick: election.start - TICKS_PER_HEARTBEAT,
            min_election_tick: election.start,
            max_election_tick: election.end,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 64,
            ..Default::default()
        })
    }
}

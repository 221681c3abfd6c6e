//! Autopilot: keeps the Raft membership in line with the servers that gossip reports.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Change, Period};
use drover_state::State;
use drover_state::raft::ServerId;

use super::{Context, Controller, MembershipChange, Outcome, Proposal, ProposalError, Step, Time};

/// How soon a change that has failed is tried again.
const RECHECK: Period = Period::from_millis(250);
/// How long a member may be unknown to gossip before it counts as failed.
const UNHEARD_OF: Period = Period::from_secs(30);

/// When autopilot promotes servers to voters, and when it removes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AutopilotConfig {
    /// How long a new server must have been alive before it gets a vote.
    pub stabilization_time: Period,
    /// Whether failed servers are removed.
    pub cleanup_dead_servers: bool,
    /// Removing failed servers never leaves fewer voters than this, the leader included.
    pub min_voters: usize,
}

impl Default for AutopilotConfig {
    fn default() -> Self {
        Self {
            stabilization_time: Period::from_secs(10),
            cleanup_dead_servers: true,
            min_voters: 3,
        }
    }
}

/// A server's place in the Raft group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The server is not a member.
    Outside,
    /// The server replicates the log, but does not vote.
    Learner,
    /// The server votes.
    Voter,
}

/// What gossip says of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// The server responds.
    Alive,
    /// The server has announced that it is leaving for good.
    Left,
    /// The server does not respond.
    Failed,
    /// Gossip knows nothing about the server.
    Unknown,
}

/// Another server of the leader's region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownServer {
    /// Where it is reached.
    pub address: String,
    /// Its place in the group.
    pub membership: Membership,
    /// What gossip says of it.
    pub liveness: Liveness,
}

#[derive(Debug)]
struct Watched {
    server: KnownServer,
    /// Since when gossip has said that.
    since: Period,
    /// Before this nothing is tried for it; `None` for not until there is news.
    next_try: Option<Period>,
    /// What was last logged of it.
    said: String,
}

/// Adds the servers that turn up, gives them a vote, and removes those that are gone, one at a time.
#[derive(Debug)]
pub struct Autopilot {
    config: AutopilotConfig,
    servers: BTreeMap<ServerId, Watched>,
    in_flight: Option<(ServerId, MembershipChange)>,
}

impl Autopilot {
    /// Creates an autopilot that knows of no other server yet.
    pub fn new(config: AutopilotConfig) -> Self {
        Self { config, servers: BTreeMap::new(), in_flight: None }
    }

    /// Sets the servers that are members or alive, except the leader. Call `Agenda::wake` next.
    pub fn see(&mut self, servers: BTreeMap<ServerId, KnownServer>, time: Time) {
        let now = time.elapsed;
        let mut before = std::mem::take(&mut self.servers);
        for (id, server) in servers {
            let watched = match before.remove(&id) {
                Some(known) if known.server.liveness == server.liveness => {
                    Watched { server, next_try: known.next_try.or(Some(now)), ..known }
                }
                _ => Watched { server, since: now, next_try: Some(now), said: String::new() },
            };
            self.servers.insert(id, watched);
        }
    }

    /// What is to be done about a server, and for how long it must have been as it is.
    fn wanted(&self, server: &KnownServer) -> Option<(MembershipChange, Period)> {
        let all = || self.servers.values().map(|watched| &watched.server);
        let voters = 1 + all().filter(|other| other.membership == Membership::Voter).count();
        let is_spare = server.membership == Membership::Learner || voters > self.config.min_voters;
        let is_replaced =
            all().any(|other| other.liveness == Liveness::Alive && other.address == server.address);
        match (server.membership, server.liveness) {
            (Membership::Outside, Liveness::Alive) => {
                Some((MembershipChange::Add(server.address.clone()), Period::ZERO))
            }
            (Membership::Outside, _) | (Membership::Voter, Liveness::Alive) => None,
            (Membership::Learner, Liveness::Alive) => {
                Some((MembershipChange::Promote, self.config.stabilization_time))
            }
            (_, Liveness::Left) => Some((MembershipChange::Remove, Period::ZERO)),
            _ if !self.config.cleanup_dead_servers || !is_spare => None,
            (_, Liveness::Unknown) if !is_replaced => Some((MembershipChange::Remove, UNHEARD_OF)),
            (_, Liveness::Unknown | Liveness::Failed) => {
                Some((MembershipChange::Remove, Period::ZERO))
            }
        }
    }
}

impl Controller for Autopilot {
    type Key = ();

    fn observe(&mut self, _: &State, _: &Change, _: &mut BTreeSet<()>) {}

    fn step(&mut self, (): &(), Context { time, .. }: Context<'_>) -> Step {
        let changes = self.servers.iter().filter_map(|(&id, watched)| {
            let (change, lasted) = self.wanted(&watched.server)?;
            Some((watched.next_try?.max(time.lease_end(watched.since, lasted)), id, change))
        });
        let Some((at, id, change)) = changes.min_by_key(|(at, ..)| *at) else { return Step::Idle };
        if let Some(left) = time.until(at) {
            return Step::Wait(left);
        }
        self.in_flight = Some((id, change.clone()));
        Step::Propose(Proposal::Membership(id, change))
    }

    fn settle(&mut self, (): &(), outcome: &Outcome, Context { time, .. }: Context<'_>) -> Step {
        let Some((id, change)) = self.in_flight.take() else { return Step::Idle };
        let (done, membership) = match change {
            MembershipChange::Add(_) => ("added", Membership::Learner),
            MembershipChange::Promote => ("given a vote", Membership::Voter),
            MembershipChange::Remove => ("removed", Membership::Outside),
        };
        let text = match outcome {
            Ok(_) => format!("server {id} is {done}"),
            Err(error) => format!("server {id} is not {done}: {error}"),
        };
        let watched = self.servers.get_mut(&id);
        if watched.as_ref().is_none_or(|watched| watched.said != text) {
            tracing::info!("{text}");
        }
        if let Some(watched) = watched {
            watched.said = text;
            match outcome {
                Ok(_) => watched.server.membership = membership,
                Err(ProposalError::Refused(_)) => watched.next_try = None,
                Err(_) => watched.next_try = Some(time.elapsed + RECHECK),
            }
        }
        Step::Wait(Period::ZERO)
    }
}

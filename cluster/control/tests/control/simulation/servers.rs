//! The servers: Raft over the real tables, and the controllers of whichever leads.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use drover_control::{
    AutopilotConfig, HeartbeatConfig, Leader, Now, Proposal, ProposalError, Retention, Ticket,
};
use drover_model::{Period, RequestId};
use drover_state::raft::ServerId;
use drover_state::raft::simulation::{Event, Group, RequestNumber};
use drover_state::{Applied, ApplyError, Command, Digest, State, Update, Writer};
use rand::RngExt;

use super::calls::{Envelope, Stage};
use super::world::{Happening, World, trace};

pub(super) const HEARTBEATS: HeartbeatConfig = HeartbeatConfig {
    min_ttl: Period::from_secs(10),
    max_per_second: 50,
    grace: Period::from_secs(10),
    failover_ttl: Period::from_secs(30),
};

const AUTOPILOT: AutopilotConfig = AutopilotConfig {
    stabilization_time: Period::from_secs(5),
    cleanup_dead_servers: true,
    min_voters: 3,
};

/// Short, so that collection meets everything else.
fn retention() -> Retention {
    let mut retention = Retention::default();
    retention.interval = Period::from_secs(15);
    retention.jobs = Period::from_secs(30);
    retention.evals = Period::from_secs(10);
    retention.batch_evals = Period::from_secs(20);
    retention.deployments = Period::from_secs(10);
    retention.nodes = Period::from_secs(30);
    retention.tokens = Period::from_secs(10);
    retention
}

type RaftEvent = Event<Result<Applied, ApplyError>>;

/// Who waits for an answer of Raft.
pub(super) enum Waiter {
    Controller(Ticket),
    Node(Envelope, Stage),
}

#[derive(Default)]
pub(super) struct Server {
    /// By how many seconds its date is off.
    pub(super) ahead: i64,
    pub(super) leading: Option<(u64, Leader)>,
    pub(super) is_lost: bool,
    wake: Option<Duration>,
    /// Calls that wait for news, or for the end of a stall.
    pub(super) parked: Vec<Envelope>,
}

pub(super) struct Servers {
    pub(super) group: Group<Writer>,
    pub(super) each: BTreeMap<ServerId, Server>,
    pub(super) waiters: BTreeMap<RequestNumber, Waiter>,
    /// What any replica has applied.
    updates: mpsc::Receiver<Update>,
    digests: BTreeMap<u64, Digest>,
    founded: Duration,
}

impl Servers {
    pub(super) fn new(seed: u64, count: u64, now: Duration) -> Self {
        let (feed, updates) = mpsc::channel();
        let mut group = Group::new(seed, count, move |_| {
            let (writer, feed) = (Writer::new(), feed.clone());
            writer.store().follow(move |update| feed.send(update.clone()).is_ok());
            writer
        });
        group.configure(|config| config.snapshot_after_bytes(100_000));
        let each = group.founders().map(|id| (id, Server::default())).collect();
        Self {
            group,
            each,
            waiters: BTreeMap::new(),
            updates,
            digests: BTreeMap::new(),
            founded: now,
        }
    }

    /// All but any that is lost for good.
    pub(super) fn ids(&self) -> Vec<ServerId> {
        self.each.iter().filter(|(_, server)| !server.is_lost).map(|(&id, _)| id).collect()
    }

    pub(super) fn now(&self) -> Duration {
        self.founded + self.group.now()
    }

    pub(super) fn step(&mut self, until: Duration) -> Option<RaftEvent> {
        self.group.step(until - self.founded)
    }

    pub(super) fn get(&mut self, id: ServerId) -> &mut Server {
        self.each.get_mut(&id).unwrap()
    }

    pub(super) fn state(&self, id: ServerId) -> Option<Arc<State>> {
        self.group.machine(id).map(|writer| writer.store().snapshot())
    }

    /// The latest leader, if it is awake.
    pub(super) fn leader(&self) -> Option<ServerId> {
        let is_awake =
            |id: &ServerId| !self.group.is_stalled(*id) && self.each[id].leading.is_some();
        self.group.leader().filter(is_awake)
    }

    pub(super) fn common_digest(&self) -> Digest {
        let digests = self.ids().into_iter().map(|id| self.state(id).unwrap().digest());
        digests
            .reduce(|one, other| (one == other).then_some(one).expect("replicas differ"))
            .unwrap()
    }

    /// Compares only some states, since a digest costs as much as a snapshot.
    fn compare(&mut self, id: ServerId) {
        let Some(state) = self.state(id).filter(|state| state.index().0 % 32 == 0) else { return };
        let digest = state.digest();
        let first = *self.digests.entry(state.index().0).or_insert(digest);
        assert_eq!(digest, first, "replicas differ at index {}", state.index());
    }
}

impl World {
    pub(super) fn on_raft(&mut self, event: RaftEvent) {
        while let Ok(update) = self.servers.updates.try_recv() {
            self.checker.observe(&update);
        }
        match event {
            Event::Status { server, status } => {
                self.follow_status(server, status.ready.then_some(status.term));
            }
            Event::Applied { server, .. } => {
                self.servers.compare(server);
                self.poll_leader(server);
                self.unpark(server);
            }
            Event::Resumed { server } => {
                // The worst order: it judges before it reads what has come in.
                self.poll_leader(server);
                self.unpark(server);
            }
            Event::Written { server, number, outcome } => {
                let applied = outcome.map_err(|error| error.to_string());
                let applied = applied.and_then(|(_, own)| own.map_err(|error| error.to_string()));
                self.answer(server, number, applied);
            }
            Event::Read { server, number, outcome } => {
                let read = outcome.map(|()| Applied::default());
                self.answer(server, number, read.map_err(|error| error.to_string()));
            }
            Event::Changed { server, number, outcome } => {
                let changed = outcome.map(|_| Applied::default());
                self.answer(server, number, changed.map_err(|error| error.to_string()));
            }
            Event::Failed { server, failure } => panic!("server {server} has failed: {failure}"),
            Event::Restored { .. } => {}
        }
    }

    fn answer(&mut self, id: ServerId, number: RequestNumber, outcome: Result<Applied, String>) {
        match self.servers.waiters.remove(&number) {
            Some(Waiter::Controller(ticket)) => {
                if let Some((leader, _)) = self.leading(id) {
                    leader.settle(ticket, outcome.map_err(ProposalError::Failed));
                    self.poll_leader(id);
                }
            }
            Some(Waiter::Node(envelope, stage)) => {
                self.resume(id, envelope, stage, outcome.is_ok())
            }
            None => {}
        }
    }

    fn follow_status(&mut self, id: ServerId, led_term: Option<u64>) {
        let now = self.clocks(self.servers.each[&id].ahead);
        let Servers { group, each, .. } = &mut self.servers;
        let leading = &mut each.get_mut(&id).unwrap().leading;
        leading.take_if(|(term, _)| Some(*term) != led_term);
        if let (None, Some(term), Some(writer)) = (&leading, led_term, group.machine(id)) {
            trace!(self.checker, "server {id} leads in term {term}");
            self.checker.leader_wakes(Duration::ZERO);
            let builder = Leader::builder()
                .heartbeats(HEARTBEATS)
                .retention(retention())
                .autopilot(AUTOPILOT)
                .seed(self.rng.random());
            *leading = Some((term, builder.build(writer.store(), term, now)));
            self.poll_leader(id);
        }
    }

    pub(super) fn wake_leader(&mut self, id: ServerId) {
        let now = self.now();
        let wake = self.servers.each.get_mut(&id).map(|server| &mut server.wake);
        if wake.and_then(|wake| wake.take_if(|wake| *wake <= now)).is_some() {
            let known = self.servers.known_to(id);
            if let Some((leader, now)) = self.leading(id) {
                leader.see_servers(known, now);
            }
            self.poll_leader(id);
            if self.servers.leader() == Some(id) {
                self.checker.no_silent_node_is_ready(&self.servers.state(id).unwrap());
            }
        }
    }

    fn poll_leader(&mut self, id: ServerId) {
        let now = self.clocks(self.servers.each[&id].ahead);
        let is_awake = !self.servers.group.is_stalled(id);
        let Some((_, leader)) = self.servers.get(id).leading.as_mut().filter(|_| is_awake) else {
            return;
        };
        let (proposals, wake) = leader.poll(now);
        for (ticket, proposal) in proposals {
            if matches!(proposal, Proposal::Write(Command::ApplyPlans(_))) {
                self.overtake_plans(id);
            }
            let number = match proposal {
                Proposal::Write(command) => self.write(id, command).unwrap(),
                Proposal::Membership(other, change) => self.servers.change(id, other, &change),
            };
            self.servers.waiters.insert(number, Waiter::Controller(ticket));
        }
        let wake = self.time_of(wake);
        if self.servers.get(id).wake.is_none_or(|planned| wake < planned) {
            self.servers.get(id).wake = Some(wake);
            self.after(wake - self.now(), Happening::WakeLeader(id));
        }
    }

    /// The controllers and the clocks of server `id`, if it leads.
    pub(super) fn leading(&mut self, id: ServerId) -> Option<(&mut Leader, Now)> {
        let now = self.clocks(self.servers.each[&id].ahead);
        let (_, leader) = self.servers.get(id).leading.as_mut()?;
        Some((leader, now))
    }

    /// Has server `id` write `command`, if it leads.
    pub(super) fn write(
        &mut self,
        id: ServerId,
        command: impl Into<Command>,
    ) -> Option<RequestNumber> {
        let (leader, now) = self.leading(id)?;
        let time = leader.time(now);
        let request = time.request(RequestId::random(&mut self.rng), command.into());
        Some(self.servers.group.propose(id, request.to_entry().unwrap()))
    }
}

//! A node's agent: the real machine for its session and work, and its calls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_control::node::{Action, AskMode, Event, NodeMachine, Refusal};
use drover_model::{AllocId, AllocReport, Capacity, Membership, Node, Secret, SlotWait, testing};

use super::calls::{Call, Envelope, Reply};
use super::runs::{Order, Run};
use super::world::{Happening, World, trace};

const TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct ModelNode {
    pub(super) spec: Node,
    pub(super) secret: Secret,
    /// By how many seconds its date is off.
    pub(super) ahead: i64,
    /// `None` while it is not running. Its tasks go on.
    pub(super) agent: Option<Agent>,
    pub(super) runs: BTreeMap<AllocId, Run>,
    /// While it is cut off: the calls that have not left, and the replies that have not come.
    pub(super) cut: Option<Vec<Happening>>,
    membership: Option<Membership>,
    wake: Option<Duration>,
}

/// What an agent keeps in memory only.
pub(super) struct Agent {
    machine: NodeMachine,
    /// Counts up to the next server whenever a call fails.
    server: usize,
    session_call: Option<u64>,
    question: Option<u64>,
    sending: Option<(u64, Vec<AllocReport>)>,
    pub(super) unsent: BTreeMap<AllocId, AllocReport>,
    pause_reports_until: Duration,
    is_registered: bool,
    /// The last answer that counted: all that it listed, and who waits for another node.
    pub(super) heard: Option<(BTreeSet<AllocId>, Vec<SlotWait>)>,
}

impl ModelNode {
    pub(super) fn new(number: u32) -> Self {
        let mut spec = testing::node(number);
        spec.cores = 4;
        spec.capacity = Capacity::new(8000, 3000, 100 * 1024);
        let secret = Secret::new(format!("secret-{number}"));
        let runs = BTreeMap::new();
        Self { spec, secret, ahead: 0, agent: None, runs, cut: None, membership: None, wake: None }
    }

    pub(super) fn awaits(&self, serial: u64) -> bool {
        self.agent.as_ref().is_some_and(|agent| {
            [agent.session_call, agent.question, agent.sending.as_ref().map(|(serial, _)| *serial)]
                .contains(&Some(serial))
        })
    }

    pub(super) fn has_told_all(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.unsent.is_empty() && agent.sending.is_none())
    }
}

impl World {
    pub(super) fn start_agent(&mut self, at: usize) {
        let now = self.clocks(self.nodes[at].ahead);
        let node = &mut self.nodes[at];
        if node.agent.is_none() {
            trace!(self.checker, "{} starts its agent", node.spec.name);
            self.checker.troubles(node.spec.id);
            node.runs.values_mut().for_each(Run::adopt);
            node.agent = Some(Agent {
                machine: NodeMachine::new(node.membership.clone(), Vec::new(), now),
                server: at,
                session_call: None,
                question: None,
                sending: None,
                unsent: BTreeMap::new(),
                pause_reports_until: Duration::ZERO,
                is_registered: false,
                heard: None,
            });
            self.step_node(at, Event::Wake, None);
        }
    }

    pub(super) fn wake_node(&mut self, at: usize) {
        let now = self.now();
        if self.nodes[at].wake.take_if(|wake| *wake <= now).is_some() {
            self.step_node(at, Event::Wake, None);
        }
    }

    /// Breaks the connection on which the node waits for news.
    pub(super) fn drop_question(&mut self, at: usize) {
        if let Some(serial) = self.nodes[at].agent.as_ref().and_then(|agent| agent.question) {
            self.after(
                Duration::ZERO,
                Happening::Reply(at, serial, Reply::Refused(Refusal::Failed)),
            );
        }
    }

    pub(super) fn hear(&mut self, at: usize, serial: u64, reply: Reply) {
        let (now, node) = (self.now(), &mut self.nodes[at]);
        let has_failed = matches!(reply, Reply::Refused(Refusal::Failed));
        if !node.awaits(serial) {
            return;
        } else if let Some(held) = node.cut.as_mut().filter(|_| !has_failed) {
            return held.push(Happening::Reply(at, serial, reply));
        }
        let agent = node.agent.as_mut().unwrap();
        let is_session = agent.session_call.take_if(|own| *own == serial).is_some();
        let is_question = agent.question.take_if(|own| *own == serial).is_some();
        let sent = agent.sending.take_if(|(own, _)| *own == serial);
        agent.server += usize::from(has_failed && is_session);
        let (event, waits) = match reply {
            Reply::Leased(lease) => (Event::Leased(lease), None),
            Reply::Answered(answer, waits) => (Event::Answered(answer), Some(waits)),
            Reply::Refused(refusal) if is_session => (Event::Refused(refusal), None),
            Reply::Refused(_) if is_question => (Event::AskFailed, None),
            Reply::Refused(_) => {
                for report in sent.into_iter().flat_map(|(_, reports)| reports) {
                    agent.unsent.entry(report.id).or_insert(report);
                }
                agent.pause_reports_until = now + Duration::from_secs(1);
                (Event::Wake, None)
            }
            Reply::Stored => (Event::Wake, None),
        };
        self.step_node(at, event, waits);
    }

    pub(super) fn step_node(&mut self, at: usize, event: Event, waits: Option<Vec<SlotWait>>) {
        self.advance_runs(at);
        let now = self.clocks(self.nodes[at].ahead);
        let node = &mut self.nodes[at];
        if let Some(agent) = &mut node.agent {
            let mut heard = match &event {
                Event::Answered(answer) => Some(answer.all.iter().copied().collect()).zip(waits),
                _ => None,
            };
            let held: Vec<_> = node.runs.values().filter_map(Run::held).collect();
            for action in agent.machine.handle(event, now, &held, &mut self.rng) {
                match action {
                    Action::Accepted => self.agent(at).heard = heard.take(),
                    action => self.act(at, action),
                }
            }
            self.advance_runs(at);
            self.start_runs(at);
            self.send_reports(at);
        }
        self.plan_wake(at);
    }

    fn agent(&mut self, at: usize) -> &mut Agent {
        self.nodes[at].agent.as_mut().unwrap()
    }

    fn act(&mut self, at: usize, action: Action) {
        match action {
            Action::Register(membership) => {
                self.agent(at).session_call = Some(self.call(at, Call::Register(membership)));
            }
            Action::Heartbeat => self.agent(at).session_call = Some(self.call(at, Call::Heartbeat)),
            Action::Ask { known, mode } => {
                self.agent(at).question = Some(self.call(at, Call::Ask { known, mode }));
            }
            Action::Remember(membership) => self.nodes[at].membership = Some(membership),
            Action::Registered { .. } => self.agent(at).is_registered = true,
            Action::ReportGone(report) => drop(self.agent(at).unsent.insert(report.id, report)),
            Action::Start(alloc, deadline) => self.add_run(at, alloc, deadline),
            Action::Update(alloc) => self.order(at, alloc.id, Order::Update(alloc)),
            Action::SetDeadline(id, deadline) => self.order(at, id, Order::Deadline(deadline)),
            Action::GiveUp(id) => self.order(at, id, Order::GiveUp),
            Action::Report(id) => self.order(at, id, Order::Report),
            Action::Remove(id) => self.order(at, id, Order::Remove),
            Action::Discard(id) => panic!("no folder of {id} lacks a record"),
            Action::Foreign | Action::Behind { .. } | Action::Accepted => {}
        }
    }

    fn call(&mut self, at: usize, call: Call) -> u64 {
        let (serial, delay, ids) = (self.next_serial(), self.latency(), self.servers.ids());
        // A question that waits for news has no timeout here, which would hide a lost wake-up.
        if !matches!(call, Call::Ask { mode: AskMode::Follow, .. }) {
            self.after(TIMEOUT, Happening::Reply(at, serial, Reply::Refused(Refusal::Failed)));
        }
        let server = ids[self.agent(at).server % ids.len()];
        let arrival = Happening::Arrive(server, Envelope { node: at, serial, call });
        match &mut self.nodes[at].cut {
            Some(held) => held.push(arrival),
            None => self.after(delay, arrival),
        }
        serial
    }

    fn send_reports(&mut self, at: usize) {
        let (now, agent) = (self.now(), self.agent(at));
        let is_free = agent.is_registered && agent.sending.is_none();
        if is_free && !agent.unsent.is_empty() && agent.pause_reports_until <= now {
            let reports: Vec<_> = std::mem::take(&mut agent.unsent).into_values().collect();
            self.agent(at).sending = Some((self.call(at, Call::Report(reports.clone())), reports));
        }
    }

    fn plan_wake(&mut self, at: usize) {
        let (now, node) = (self.now(), &self.nodes[at]);
        let agent = node.agent.as_ref();
        let instants = node.runs.values().filter_map(|run| run.next_wake(agent.is_some()));
        let instants = instants.chain(agent.and_then(|agent| agent.machine.next_wake()));
        let pause = agent.map(|agent| agent.pause_reports_until).filter(|&until| until > now);
        let next = instants.map(|instant| self.time_of(instant)).chain(pause).min();
        if let Some(wake) = next.filter(|&wake| node.wake.is_none_or(|planned| wake < planned)) {
            self.nodes[at].wake = Some(wake);
            self.after(wake - now, Happening::WakeNode(at));
        }
    }
}

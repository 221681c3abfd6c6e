//! The node's calls to its servers, as its state machine decides them.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use drover_control::Now;
use drover_control::node::{Action, Answer, AskMode, Event, Lease, NodeMachine, Refusal};
use drover_model::{Index, Membership};
use drover_rpc::calls::{self, Heartbeat, NodeWork, RegisterNode};
use drover_rpc::{CallError, ErrorKind, Options, Peer};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::client::{Core, lock};
use crate::{collector, fingerprint, runners};

/// Drivers and Consul cannot announce a change, so they are asked.
const DESCRIBE_EVERY: Duration = Duration::from_secs(15);
/// How often the same trouble is logged again.
const REPEAT_EVERY: Duration = Duration::from_secs(60);

type Reply<T> = BoxFuture<'static, Result<T, CallError>>;

struct Session {
    core: Arc<Core>,
    servers: Peer,
    machine: NodeMachine,
    /// The registration or heartbeat in flight. With none, it never ends.
    lease: Reply<calls::Lease>,
    /// The request for allocations in flight. With none, it never completes.
    work: Reply<(Index, calls::Work)>,
    removals: JoinSet<()>,
    /// Whether the machine has been told of the operator's request to move the node.
    is_released: bool,
    lease_trouble: Trouble,
    work_trouble: Trouble,
}

/// What was last logged about a call that keeps failing, and when.
#[derive(Default)]
struct Trouble(Option<(String, Instant)>);

impl Trouble {
    fn is_news(&mut self, text: &str) -> bool {
        let is_known = |(said, at): &(String, Instant)| said == text && at.elapsed() < REPEAT_EVERY;
        let is_news = !self.0.as_ref().is_some_and(is_known);
        if is_news {
            self.0 = Some((text.to_owned(), Instant::now()));
        }
        is_news
    }
}

pub(crate) async fn run(core: Arc<Core>, servers: Peer, machine: NodeMachine) {
    let mut node = core.node.subscribe();
    let mut session = Session {
        core,
        servers,
        machine,
        lease: pending().boxed(),
        work: pending().boxed(),
        removals: JoinSet::new(),
        is_released: false,
        lease_trouble: Trouble::default(),
        work_trouble: Trouble::default(),
    };
    session.look_for_release().await;
    loop {
        let wake = session.machine.next_wake().map(Instant::from_std);
        tokio::select! {
            reply = &mut session.lease => session.take_lease(reply).await,
            reply = &mut session.work => session.take_work(reply).await,
            Ok(()) = node.changed() => session.step(Event::Described).await,
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {
                session.step(Event::Wake).await;
            }
            Some(removal) = session.removals.join_next() => {
                if let Err(Ok(panic)) = removal.map_err(|error| error.try_into_panic()) {
                    std::panic::resume_unwind(panic);
                }
            }
        }
    }
}

impl Session {
    async fn look_for_release(&mut self) {
        if !self.is_released && self.core.membership.is_move_requested() {
            tracing::warn!("as its operator has asked, the node moves to the cluster that answers");
            self.is_released = true;
            self.step(Event::Released).await;
        }
    }

    async fn take_lease(&mut self, reply: Result<calls::Lease, CallError>) {
        self.lease = pending().boxed();
        match reply {
            Ok(calls::Lease { ttl, grace, lineage, is_guarded, .. }) => {
                let actions = self.decide(Event::Leased(Lease { ttl, grace, lineage }));
                if actions.contains(&Action::Foreign) {
                    self.estrange("the servers are too old to say which cluster they are of");
                } else {
                    self.lease_trouble = Trouble::default();
                    self.core.guard.set(is_guarded);
                }
                self.carry_out(actions).await;
            }
            Err(error) => {
                let refusal = match error.kind() {
                    ErrorKind::NotFound => Refusal::NotRegistered,
                    ErrorKind::OtherCluster => Refusal::OtherCluster,
                    _ => Refusal::Failed,
                };
                let cause = error.to_string();
                if refusal == Refusal::OtherCluster {
                    self.estrange(&cause);
                } else if refusal == Refusal::Failed && self.lease_trouble.is_news(&cause) {
                    tracing::warn!("cannot register the node or send its heartbeat: {cause}");
                }
                self.step(Event::Refused(refusal)).await;
            }
        }
        self.look_for_release().await;
    }

    fn estrange(&mut self, cause: &str) {
        let message = format!(
            "this node belongs to another cluster: {cause}. It keeps its tasks and takes no orders. \
             Restore a snapshot of its cluster on these servers, or give up its tasks and their \
             data with `cluster node move -data-dir DIR` on this machine"
        );
        if self.lease_trouble.is_news(&message) {
            tracing::error!("{message}");
        }
        *lock(&self.core.refusal) = Some(message);
    }

    async fn take_work(&mut self, reply: Result<(Index, calls::Work), CallError>) {
        self.work = pending().boxed();
        match reply {
            Ok((index, calls::Work { all, changed, lineage, waits, .. })) => {
                self.work_trouble = Trouble::default();
                let listed = all.iter().copied().collect();
                let answer = Answer { index, lineage, all, changed: changed.0 };
                let actions = self.decide(Event::Answered(answer));
                let is_accepted = actions.contains(&Action::Accepted);
                self.carry_out(actions).await;
                if is_accepted {
                    self.core.starts.hear(&listed, waits);
                }
            }
            Err(error) => {
                if self.work_trouble.is_news(&error.to_string()) {
                    tracing::warn!("cannot ask for work: {error}");
                }
                self.step(Event::AskFailed).await;
            }
        }
    }

    async fn step(&mut self, event: Event) {
        let actions = self.decide(event);
        self.carry_out(actions).await;
    }

    fn decide(&mut self, event: Event) -> Vec<Action> {
        let (held, collected) = self.core.runners.take_stock();
        for (id, status) in collected {
            self.machine.collected(id, status);
        }
        self.machine.handle(event, Now::read(), &held, &mut rand::rng())
    }

    async fn carry_out(&mut self, actions: Vec<Action>) {
        let core = Arc::clone(&self.core);
        for action in actions {
            match action {
                Action::Register(membership) => self.register(membership),
                Action::Heartbeat => {
                    let servers = self.servers.clone();
                    let call = Heartbeat::new(core.id);
                    self.lease = async move { servers.call(call).await }.boxed();
                }
                Action::Ask { known, mode } => self.ask(known, mode),
                Action::Remember(membership) => core.membership.remember(membership).await,
                Action::Registered { has_moved } => {
                    tracing::info!("node {} is registered", core.id);
                    if has_moved {
                        self.is_released = !core.membership.end_move();
                    }
                    *lock(&core.refusal) = None;
                    core.is_registered.send_replace(true);
                }
                // These are dealt with beside the reply that they follow from.
                Action::Foreign | Action::Accepted => {}
                Action::Behind { index, seen } => tracing::error!(
                    "the servers have lost writes: they are at index {index}, and this node has \
                     seen {seen}. Until they are past that, it keeps the allocations that they do \
                     not know"
                ),
                Action::Start(alloc, deadline) => runners::start(&core, alloc, deadline),
                Action::Update(alloc) => {
                    core.runners.with(alloc.id, |runner| runner.update(Arc::unwrap_or_clone(alloc)))
                }
                Action::SetDeadline(id, deadline) => {
                    core.runners.with(id, |runner| runners::set_deadline(runner, deadline))
                }
                Action::GiveUp(id) => core.runners.with(id, |runner| runner.give_up()),
                Action::Report(id) => core.runners.with(id, |runner| {
                    core.outbox.report(runner.report());
                    core.native.offer_again(id);
                }),
                Action::ReportGone(report) => core.outbox.report(report),
                Action::Remove(id) => core.runners.with(id, |runner| {
                    core.runners.forget(runner);
                    let runner = runner.clone();
                    self.removals.spawn(async move { collector::destroy(&runner).await });
                }),
                Action::Discard(id) => {
                    let runtime = core.runtime.clone();
                    self.removals.spawn(async move {
                        if let Err(error) = runtime.discard(id).await {
                            tracing::warn!("cannot remove allocation {id}: {error}");
                        }
                    });
                }
            }
        }
    }

    fn register(&mut self, membership: Option<Membership>) {
        let call = RegisterNode { node: Box::new(self.core.node.borrow().clone()), membership };
        let servers = self.servers.clone();
        self.lease = async move { servers.call(call).await }.boxed();
    }

    fn ask(&mut self, known: Index, mode: AskMode) {
        let follows = mode == AskMode::Follow;
        let mut options = if follows { Options::after(known) } else { Options::default() };
        options.stale = follows;
        let servers = self.servers.clone();
        let call = NodeWork::new(self.core.id, known);
        self.work = async move {
            servers.ask(call, options).await.map(|answer| (answer.meta.index, answer.reply))
        }
        .boxed();
    }
}

pub(crate) async fn keep_described(core: Arc<Core>) {
    loop {
        tokio::time::sleep(DESCRIBE_EVERY).await;
        let before = core.node.borrow().clone();
        let node =
            fingerprint::refresh(before, &core.config, &core.runtime, core.consul.as_ref()).await;
        if let Some(consul) =
            core.consul.as_ref().filter(|_| node.attributes.contains_key("consul.version"))
            && core.runners.all().iter().all(|runner| crate::consul::is_heard(consul, runner))
        {
            consul.remove_orphans();
        }
        core.describe(|held| {
            held.drivers = node.drivers;
            held.attributes = node.attributes;
            // Their attributes may have changed while the drivers were asked.
            crate::devices::describe(held, &core.runtime);
        });
    }
}

//! A thread that runs controllers, and the task that carries out what they propose.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use drover_control::{Agenda, AnyAgenda, Controller, Outcome, Proposal, ProposalId, Time};
use drover_model::Period;
use drover_state::Update;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use metrics::Histogram;
use tokio::sync::{mpsc as async_mpsc, oneshot};
use tokio::task::JoinSet;

use super::{Term, proposals};
use crate::ServerError;
use crate::server::lock;

enum Message {
    /// With the moment at which it was applied.
    Update(Update, Instant),
    Outcome(Origin, Outcome),
    Run(Box<dyn FnOnce() + Send>),
    Stop,
}

/// Which of a worker's agendas has made a proposal, and under what ticket.
#[derive(Clone, Copy)]
struct Origin(usize, ProposalId);

type Decided = (Origin, Proposal, Time);

/// Reaches a running worker.
#[derive(Clone)]
pub(super) struct Worker(mpsc::Sender<Message>);

/// Ends the thread when the term's loops are dropped.
struct StopOnDrop(mpsc::Sender<Message>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _already_gone = self.0.send(Message::Stop);
    }
}

pub(super) fn shared<C: Controller>(controller: C) -> Arc<Mutex<Agenda<C>>> {
    Arc::new(Mutex::new(Agenda::new(controller)))
}

impl Worker {
    /// Runs `agendas` until `loops` is dropped. A panic in one of them comes out of `loops`.
    ///
    /// `lag` gets the time from each write's being applied to its being seen here.
    pub(super) fn start(
        name: &str,
        lag: Histogram,
        agendas: Vec<Arc<Mutex<dyn AnyAgenda>>>,
        term: &Term,
        loops: &mut JoinSet<()>,
    ) -> Result<Self, ServerError> {
        let (messages, inbox) = mpsc::channel();
        let (decided, to_carry_out) = async_mpsc::unbounded_channel();
        let (end, ended) = oneshot::channel();
        let updates = messages.clone();
        term.leader.store.follow(move |update| {
            updates.send(Message::Update(update.clone(), Instant::now())).is_ok()
        });
        let own_term = term.clone();
        let body = move || {
            let run = AssertUnwindSafe(|| run(&agendas, &own_term, &inbox, &decided, &lag));
            let _term_may_be_over = end.send(catch_unwind(run));
        };
        thread::Builder::new().name(name.to_owned()).spawn(body).map_err(|error| {
            ServerError::Internal(format!("cannot start the leader's thread {name:?}: {error}"))
        })?;
        let term = term.clone();
        let outcomes = StopOnDrop(messages.clone());
        loops.spawn(async move {
            carry_out(&term, to_carry_out, &outcomes).await;
            if let Ok(Err(panic)) = ended.await {
                resume_unwind(panic);
            }
        });
        Ok(Self(messages))
    }

    /// Calls `action` on the worker's thread, once `agenda` has seen all updates so far.
    pub(super) fn run<C: Controller>(
        &self,
        agenda: &Arc<Mutex<Agenda<C>>>,
        action: impl FnOnce(&mut Agenda<C>) + Send + 'static,
    ) {
        let agenda = Arc::clone(agenda);
        let _term_may_be_over =
            self.0.send(Message::Run(Box::new(move || action(&mut lock(&agenda)))));
    }
}

fn run(
    agendas: &[Arc<Mutex<dyn AnyAgenda>>],
    term: &Term,
    inbox: &mpsc::Receiver<Message>,
    decided: &async_mpsc::UnboundedSender<Decided>,
    lag: &Histogram,
) {
    let mut proposals = Vec::new();
    let mut wait: Option<Period> = None;
    loop {
        let first = match wait.take() {
            Some(wait) => inbox.recv_timeout(wait.as_duration()).ok(),
            None => Some(inbox.recv().unwrap_or(Message::Stop)),
        };
        for message in first.into_iter().chain(inbox.try_iter()) {
            match message {
                Message::Update(update, applied) => {
                    lag.record(applied.elapsed());
                    agendas.iter().for_each(|agenda| lock(agenda).observe(&update));
                }
                Message::Outcome(Origin(position, proposal_id), outcome) => {
                    lock(&agendas[position]).settle(proposal_id, outcome);
                }
                Message::Run(action) => action(),
                Message::Stop => return,
            }
        }
        for (position, agenda) in agendas.iter().enumerate() {
            let Ok(time) = term.time() else { return };
            let next = lock(agenda).poll(time, &mut proposals);
            wait = wait.into_iter().chain(next).min();
            for (proposal_id, proposal) in proposals.drain(..) {
                let _term_may_be_over =
                    decided.send((Origin(position, proposal_id), proposal, time));
            }
        }
    }
}

/// Starts them in order, since a plan may use the room that the one before it frees.
async fn carry_out(
    term: &Term,
    mut decided: async_mpsc::UnboundedReceiver<Decided>,
    outcomes: &StopOnDrop,
) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            next = decided.recv() => {
                let Some((origin, proposal, time)) = next else { return };
                in_flight.push(async move {
                    Message::Outcome(origin, proposals::carry_out(term, proposal, time).await)
                });
            }
            Some(outcome) = in_flight.next() => drop(outcomes.0.send(outcome)),
        }
    }
}

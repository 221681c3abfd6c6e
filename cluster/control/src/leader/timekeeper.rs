//! Telling the log the time, so that stored deadlines count only the time in which a leader ran.

use std::collections::BTreeSet;

use drover_model::{Change, NodeStatus, Period};
use drover_state::State;
use drover_state::command::Tick;

use super::{Context, Controller, Step};

/// How soon a wall clock that has been set is noticed.
const LOOK: Period = Period::from_secs(1);
/// How often the time is written while a deadline is pending. An election can add this much to one.
const RECORD: Period = Period::from_secs(10);

/// Writes a [`Tick`] when a term begins, after a stall or a step of the wall clock, and now and
/// then while a deadline is pending. An idle cluster writes none.
#[derive(Debug, Default)]
pub struct Timekeeper {
    /// Spares looking through the state.
    may_have_deadlines: bool,
    recorded: Period,
}

impl Controller for Timekeeper {
    type Key = ();
    const WAITS_FOR_CLOCK: bool = false;

    fn observe(&mut self, _: &State, change: &Change, due: &mut BTreeSet<()>) {
        self.may_have_deadlines |= match change {
            Change::Eval(delta) => delta.latest().wait_until.is_some(),
            Change::Node(delta) => {
                delta.latest().drain.is_some() || delta.latest().status == NodeStatus::Disconnected
            }
            Change::Deployment(_) | Change::Reset | Change::Clock => true,
            _ => false,
        };
        due.extend(matches!(change, Change::Reset).then_some(()));
    }

    fn step(&mut self, (): &(), Context { state, time }: Context<'_>) -> Step {
        let mut is_due = !state.has_clock() || !state.is_in_step(time.leader_time(), time.wall);
        if self.recorded + RECORD <= time.elapsed {
            self.recorded = time.elapsed;
            self.may_have_deadlines =
                self.may_have_deadlines && state.has_deadline_after(time.wall);
            is_due |= self.may_have_deadlines;
        }
        if is_due { Step::write(Tick::default()) } else { Step::Wait(LOOK) }
    }

    fn settle(&mut self, (): &(), outcome: &super::Outcome, _: Context<'_>) -> Step {
        Step::Wait(if outcome.is_ok() { Period::ZERO } else { LOOK })
    }
}

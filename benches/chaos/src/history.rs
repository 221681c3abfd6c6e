//! Calls on variables, and whether some order of them explains every answer.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use porcupine_rs::{CheckResult, Model, Operation};

/// No two writes have the same value. 0 is a variable that does not exist.
pub(crate) type Value = u64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// A read, or a check-and-set that was refused, has seen this.
    Saw(Value),
    /// A write, with the value that it has asked to find.
    Wrote(Value, Option<Value>),
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) key: u8,
    pub(crate) step: Step,
    pub(crate) began: i64,
    /// `None` for a write that got no answer.
    pub(crate) ended: Option<i64>,
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = Step;
    type Metadata = ();

    fn init() -> Value {
        0
    }

    fn step(&held: &Value, step: &Step) -> (bool, Value) {
        match *step {
            Step::Saw(seen) => (seen == held, held),
            Step::Wrote(new, expected) => (expected.is_none_or(|expected| expected == held), new),
        }
    }
}

/// A write without an answer has happened by the time that somebody first saw its value. If nobody
/// ever did, the history is as well explained without it.
pub(crate) fn check(calls: &[Call]) -> Result<()> {
    let mut first_seen: HashMap<Value, i64> = HashMap::new();
    for call in calls {
        if let (Step::Saw(value), Some(ended)) = (call.step, call.ended) {
            first_seen.entry(value).and_modify(|first| *first = ended.min(*first)).or_insert(ended);
        }
    }
    let mut by_key: HashMap<u8, Vec<Operation<Register>>> = HashMap::new();
    for call in calls {
        let (Step::Saw(value) | Step::Wrote(value, _)) = call.step;
        let operation = |return_time: i64| Operation {
            client_id: None,
            call_time: call.began,
            return_time: return_time.max(call.began + 1),
            op: call.step,
            metadata: None,
        };
        by_key
            .entry(call.key)
            .or_default()
            .extend(call.ended.or(first_seen.get(&value).copied()).map(operation));
    }
    for (key, history) in by_key {
        match porcupine_rs::check_operations_timeout(&history, Duration::from_secs(120)) {
            CheckResult::Ok => {}
            verdict => {
                bail!("the history of variable {key} is not shown to be linearizable: {verdict:?}")
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Step::{Saw, Wrote};
    use super::*;

    fn is_linearizable(steps: &[(Step, bool)]) -> bool {
        let call = |(&(step, is_answered), time): (&(Step, bool), i64)| Call {
            key: 0,
            step,
            began: time * 10,
            ended: is_answered.then_some(time * 10 + 5),
        };
        check(&steps.iter().zip(0..).map(call).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn it_accepts_a_late_write_and_refuses_a_lost_one_a_stale_read_and_two_winners() {
        assert!(is_linearizable(&[
            (Wrote(1, Some(0)), true),
            (Wrote(2, None), false),
            (Saw(1), true),
            (Saw(2), true)
        ]));
        assert!(is_linearizable(&[(Wrote(1, None), false), (Saw(0), true)]));
        assert!(!is_linearizable(&[(Wrote(1, None), true), (Saw(0), true)]));
        assert!(!is_linearizable(&[
            (Wrote(1, None), true),
            (Wrote(2, None), false),
            (Saw(2), true),
            (Saw(1), true)
        ]));
        assert!(!is_linearizable(&[(Wrote(1, Some(0)), true), (Wrote(2, Some(0)), true)]));
    }
}

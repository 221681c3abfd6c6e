//! Whether and when a failed allocation is replaced.

use drover_model::job::{DelayFunction, ReschedulePolicy};
use drover_model::{Allocation, Period, Reschedule, Timestamp};

pub(super) enum Due {
    Never,
    At(Timestamp),
    Now(Reschedule),
}

pub(super) fn due(alloc: &Allocation, policy: Option<&ReschedulePolicy>, now: Timestamp) -> Due {
    let history = alloc.history();
    let failed_at = alloc.failed_at();
    let record = |delay: Period| Reschedule::new(now, alloc.id, alloc.node_id, delay);
    if history.replace_now {
        return Due::Now(record(Period::ZERO));
    }
    let Some(policy) = policy.filter(|policy| policy.allows(history, failed_at)) else {
        return Due::Never;
    };
    let delay = next_delay(policy, &history.reschedules, failed_at);
    match history.replace_after.unwrap_or(failed_at + delay) {
        time if time <= now => Due::Now(record(delay)),
        time => Due::At(time),
    }
}

fn next_delay(policy: &ReschedulePolicy, earlier: &[Reschedule], failed_at: Timestamp) -> Period {
    let grown = match (policy.delay_function, earlier) {
        (DelayFunction::Exponential, [.., last]) => last.delay.saturating_mul(2),
        (DelayFunction::Fibonacci, [.., before, last]) if before.delay <= last.delay => {
            before.delay + last.delay
        }
        _ => return policy.delay,
    };
    // One that has run for longer than the longest delay starts the series again.
    let has_recovered = earlier.last().is_some_and(|last| failed_at - last.time > policy.max_delay);
    if has_recovered { policy.delay } else { grown.min(policy.max_delay).max(policy.delay) }
}

//! Stopping the allocations that must not run on while their node is out of touch.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::client::Core;

/// The servers wait longer than this before they replace one, so the two never run together.
pub(crate) async fn stop_when_cut_off(core: Arc<Core>) {
    let mut lease_end = core.lease_end.subscribe();
    loop {
        let (ended, now) = (*lease_end.borrow_and_update(), Instant::now());
        let mut next = (ended > now).then_some(ended);
        for runner in core.runners.all().into_iter().filter(|_| ended <= now) {
            let alloc = runner.alloc();
            let Some(period) = alloc.group().on_disconnect().stop_on_client_after else { continue };
            match ended + period.as_duration() {
                due if due > now => next = Some(next.map_or(due, |next| next.min(due))),
                _ if runner.context().is_told_to_stop() || runner.report().status.is_terminal() => {
                }
                _ => {
                    tracing::warn!(
                        "stopping {}: no server has answered for {period}",
                        alloc.name()
                    );
                    runner.stop();
                }
            }
        }
        match next {
            Some(next) => drop(timeout_at(next, lease_end.changed()).await),
            None => drop(lease_end.changed().await),
        }
    }
}

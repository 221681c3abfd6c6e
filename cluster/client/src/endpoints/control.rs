//! Signalling, restarting and collecting allocations, and reading their checks.

use drover_rpc::CallError;
use drover_rpc::calls::{AllocChecks, CollectAlloc, CollectOnNode, RestartAlloc, SignalAlloc};

use super::{Endpoints, runner};
use crate::collector;

pub(super) fn add(endpoints: Endpoints) -> Endpoints {
    endpoints
        .on(|core, call: SignalAlloc| async move {
            let signal = call.signal.parse().map_err(CallError::invalid)?;
            runner(&core, call.alloc)?
                .signal(call.task.as_deref(), signal)
                .await
                .map_err(CallError::invalid)
        })
        .on(|core, call: RestartAlloc| async move {
            let runner = runner(&core, call.alloc)?;
            if call.all_tasks { runner.restart_all() } else { runner.restart(call.task.as_deref()) }
                .map_err(CallError::invalid)
        })
        .on(|core, call: AllocChecks| async move {
            Ok(core.native.reports(runner(&core, call.alloc)?.id()))
        })
        .on(|core, call: CollectAlloc| async move {
            let runner = runner(&core, call.alloc)?;
            if !collector::has_ended(&core, &runner) {
                return Err(CallError::invalid(format!(
                    "allocation {} has not ended, so it cannot be collected",
                    call.alloc
                )));
            }
            if collector::wanted(&core, std::slice::from_ref(&runner)).await.contains(&call.alloc) {
                return Err(CallError::invalid(format!(
                    "allocation {} has data that a replacement may still want; stop its job first",
                    call.alloc
                )));
            }
            collector::remove(&core, &runner).await;
            Ok(())
        })
        .on(|core, _: CollectOnNode| async move {
            for runner in collector::removable(&core).await {
                collector::remove(&core, &runner).await;
            }
            Ok(())
        })
}

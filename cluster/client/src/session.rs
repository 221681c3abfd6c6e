//! Keeping the servers told that the node is there, and what it is like.

use std::sync::Arc;
use std::time::Duration;

use drover_rpc::calls::{Heartbeat, RegisterNode};
use drover_rpc::{ErrorKind, Peer};

use crate::backoff::Backoff;
use crate::client::Core;
use crate::fingerprint;

/// Drivers and Consul cannot announce a change, so they are asked.
const DESCRIBE_EVERY: Duration = Duration::from_secs(15);

pub(crate) async fn keep_registered(core: Arc<Core>, servers: Peer) {
    let (mut node, mut backoff) = (core.node.subscribe(), Backoff::default());
    let (mut is_known, mut is_current) = (false, false);
    loop {
        let lease = if is_current {
            servers.call(Heartbeat::new(core.id)).await
        } else {
            let registration = RegisterNode::new(Box::new(node.borrow_and_update().clone()));
            servers.call(registration).await
        };
        match lease {
            Ok(lease) => {
                core.guard.set(lease.is_guarded);
                if !is_known {
                    tracing::info!("node {} is registered", core.id);
                    core.registrations.send_modify(|count| *count += 1);
                }
                if backoff.has_paused() {
                    core.reconnected.notify_one();
                }
                core.lease_end.send_replace(tokio::time::Instant::now() + lease.ttl.as_duration());
                // At random, so that nodes that came together do not beat together.
                let pause = lease.ttl.as_duration().mul_f64(rand::random_range(0.5..0.7));
                (is_known, backoff) = (true, Backoff::default());
                is_current = tokio::time::timeout(pause, node.changed()).await.is_err();
            }
            Err(error) if error.kind() == ErrorKind::NotFound && is_current => {
                (is_known, is_current) = (false, false)
            }
            Err(error) => {
                backoff
                    .after(
                        if is_current { "send a heartbeat" } else { "register the node" },
                        &error,
                    )
                    .await
            }
        }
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
        core.describe(|held| (held.drivers, held.attributes) = (node.drivers, node.attributes));
    }
}

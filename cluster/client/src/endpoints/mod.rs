//! What a node answers about itself and its allocations.

mod control;
mod exec;
mod files;
mod usage;

use std::sync::{Arc, Weak};

use drover_alloc_runner::AllocRunner;
use drover_model::AllocId;
use drover_rpc::{Call, CallError, Peer, Router};
use futures_util::Stream;

use crate::client::Core;
use crate::meta;

pub(crate) fn peer(core: &Arc<Core>) -> Peer {
    // A server holds this, and must not keep a stopped client's store open.
    let endpoints = Endpoints(Router::new(), Arc::downgrade(core))
        .on(meta::read)
        .on(meta::apply)
        .on_stream(|_, call: drover_rpc::calls::FollowLog| async move {
            drover_rpc::LogTap::follow(&call.level)
        })
        .on_stream(|core, call: drover_rpc::calls::ExportDisk| async move {
            Ok(crate::migration::export(runner(&core, call.alloc)?).await)
        });
    Peer::new(usage::add(files::add(control::add(exec::add(endpoints)))).0)
}

struct Endpoints(Router, Weak<Core>);

fn alive(core: &Weak<Core>) -> Result<Arc<Core>, CallError> {
    core.upgrade().ok_or_else(|| CallError::unreachable("the node has stopped"))
}

impl Endpoints {
    fn on<C: Call, F>(self, answer: fn(Arc<Core>, C) -> F) -> Self
    where
        F: Future<Output = Result<C::Reply, CallError>> + Send + 'static,
    {
        let held = self.1.clone();
        Self(
            self.0.on(move |call, _| {
                let answering = alive(&held).map(|core| answer(core, call));
                async { answering?.await }
            }),
            self.1,
        )
    }

    fn on_stream<C: Call, F, S>(self, answer: fn(Arc<Core>, C) -> F) -> Self
    where
        F: Future<Output = Result<S, CallError>> + Send + 'static,
        S: Stream<Item = Result<C::Reply, CallError>> + Send + 'static,
    {
        let held = self.1.clone();
        Self(
            self.0.on_stream(move |call, _| {
                let answering = alive(&held).map(|core| answer(core, call));
                async { answering?.await }
            }),
            self.1,
        )
    }
}

fn runner(core: &Core, alloc: AllocId) -> Result<AllocRunner, CallError> {
    let unknown = || {
        CallError::not_found(format!(
            "allocation {alloc} is not on its node: it has yet to arrive, or its files have been collected"
        ))
    };
    core.runners.get(alloc).ok_or_else(unknown)
}

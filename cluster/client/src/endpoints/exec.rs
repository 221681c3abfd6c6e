//! Commands inside tasks.

use std::sync::Arc;

use drover_alloc_runner::{BackgroundTask, ExecInput, ExecOutput, TaskContext};
use drover_model::AllocId;
use drover_rpc::calls::{CommandInput, CommandOutput, ExecInTask, ExecTerms, PrepareExec};
use drover_rpc::{CallError, Upload};
use futures_util::stream::{self, Stream, StreamExt};

use super::{Endpoints, alive, runner};
use crate::client::Core;

pub(super) fn add(endpoints: Endpoints) -> Endpoints {
    let Endpoints(router, core) = endpoints.on(prepare);
    let held = core.clone();
    Endpoints(
        router.on_stream(move |call, context| {
            let core = alive(&held);
            async move { run(core?, call, context.upload).await }
        }),
        core,
    )
}

fn task(core: &Core, alloc: AllocId, name: &str) -> Result<TaskContext, CallError> {
    if !core.config.allows_exec {
        return Err(CallError::denied("the node has `disable_remote_exec` set"));
    }
    let runner = runner(core, alloc)?;
    runner
        .alloc()
        .group()
        .task(name)
        .map(|_| runner.context().task(name))
        .ok_or_else(|| CallError::invalid(format!("the allocation has no task {name:?}")))
}

async fn prepare(core: Arc<Core>, call: PrepareExec) -> Result<ExecTerms, CallError> {
    let task = task(&core, call.alloc, &call.task)?;
    let mut terms = ExecTerms { on_host: !task.is_isolated(), ..ExecTerms::default() };
    if let Some(name) = call.action {
        let actions = task.task().actions;
        let env = task.environment();
        let action = actions.iter().find(|action| action.name == name).ok_or_else(|| {
            CallError::invalid(format!("task {:?} has no action {name:?}", call.task))
        })?;
        terms.command = [&action.command]
            .into_iter()
            .chain(&action.args)
            .map(|word| env.interpolate(word))
            .collect();
    }
    Ok(terms)
}

async fn run(
    core: Arc<Core>,
    call: ExecInTask,
    upload: Option<Upload>,
) -> Result<impl Stream<Item = Result<CommandOutput, CallError>>, CallError> {
    let task = task(&core, call.alloc, &call.task)?;
    if !call.on_host && !task.is_isolated() {
        return Err(CallError::denied(
            "the task sees its node's files, so the request needs alloc-node-exec",
        ));
    }
    let session = task.exec(&call.command, call.terminal).await.map_err(CallError::invalid)?;
    let input = session.input();
    let mut pieces = stream::iter(upload).flatten();
    let typing = BackgroundTask::start(async move {
        while let Some(Ok(typed)) =
            pieces.next().await.map(|piece| CommandInput::from_piece(&piece?))
        {
            let _may_have_ended = input
                .send(match typed {
                    CommandInput::Data(bytes) => ExecInput::Data(bytes),
                    CommandInput::End => ExecInput::End,
                    CommandInput::Resize(rows, columns) => ExecInput::resize(rows, columns),
                })
                .await;
        }
        let _may_have_ended = input.send(ExecInput::End).await;
    });
    Ok(stream::unfold((session, typing), |(mut session, typing)| async move {
        let output = loop {
            break match session.next().await? {
                ExecOutput::Stdout(bytes) => CommandOutput::Stdout(bytes),
                ExecOutput::Stderr(bytes) => CommandOutput::Stderr(bytes),
                ExecOutput::Exited(code) => CommandOutput::Exited(code),
                _ => continue,
            };
        };
        Some((Ok(output), (session, typing)))
    }))
}

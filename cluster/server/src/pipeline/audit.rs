//! A line of JSON for each write and each refusal.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use drover_rpc::{CallError, Context, ErrorKind, Permission};
use drover_state::Store;
use serde_json::{Value, json};

use super::Pending;
use super::caller::Who;
use crate::ServerConfig;

/// A call under way. Its line is written when this is dropped, so hanging up does not evade it.
pub(super) struct Audited<'a> {
    file: &'a Path,
    line: Value,
    is_due: bool,
}

/// Opened for each line, so that the file can be moved away at any time.
pub(crate) fn open(file: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(file)
}

impl<'a> Audited<'a> {
    pub(super) fn begin(
        config: &'a ServerConfig,
        store: &Store,
        call: &dyn Pending,
        context: &Context,
    ) -> Option<Self> {
        let file = config.audit_log.as_deref()?;
        let permission = call.permission();
        let state = store.snapshot();
        let via = context.options.via.as_deref();
        let who = Who::of(&state, &context.options.credential);
        let name = match &who {
            Ok(Who::Token(accessor)) => state.token(*accessor).map(|token| token.name.clone()),
            Ok(Who::Task { alloc, task, .. }) => {
                state.alloc(*alloc).map(|alloc| format!("{}/{task}", alloc.name()))
            }
            _ => None,
        };
        let line = json!({
            "time": jiff::Timestamp::now().to_string(),
            "caller": who.map_or("unknown".to_owned(), |who| who.label().map_or("anonymous".into(), |label| label.to_string())),
            "name": name,
            "address": super::address(context), "request": via.map(|via| &via.request),
            "call": call.name(), "needs": permission.to_string(), "verdict": "abandoned",
        });
        let is_an_agents = matches!(
            permission,
            Permission::OwnNode(_) | Permission::Server | Permission::Federated
        );
        Some(Self { file, line, is_due: call.is_write() && !is_an_agents })
    }

    /// An error's text may quote what was sent, so only that of a refusal is kept.
    pub(super) fn end(mut self, error: Option<&CallError>) {
        let refusal =
            error.filter(|error| matches!(error.kind(), ErrorKind::Denied | ErrorKind::Throttled));
        self.is_due |= refusal.is_some();
        self.line["verdict"] =
            if refusal.is_some() { "refused" } else { error.map_or("done", |_| "failed") }.into();
        self.line["reason"] = refusal
            .map(CallError::to_string)
            .or(error.map(|error| format!("{:?}", error.kind())))
            .into();
    }
}

impl Drop for Audited<'_> {
    fn drop(&mut self) {
        if self.is_due
            && let Err(error) = open(self.file)
                .and_then(|mut file| file.write_all(format!("{}\n", self.line).as_bytes()))
        {
            tracing::error!(
                "cannot write to the audit log {}: {error}; the line was {}",
                self.file.display(),
                self.line
            );
        }
    }
}

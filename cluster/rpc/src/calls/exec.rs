//! Commands inside a running task.

use drover_model::AllocId;
use drover_model::acl::Capability::{AllocExec, AllocNodeExec};
use serde::{Deserialize, Serialize};

use crate::Permission::{All, OfAlloc};
use crate::call::{calls, records};
use crate::{CallError, Route};

calls! {
    /// Asks how a command would run in a task.
    PrepareExec "alloc.exec.prepare" {
        /// The allocation.
        alloc: AllocId,
        /// The task.
        task: String;
        /// The action whose command is wanted.
        action: Option<String>,
    } -> ExecTerms, |call| (Route::Alloc(call.alloc), OfAlloc(call.alloc, AllocExec));

    /// Runs a command in a task and streams its output. The upload is its [`CommandInput`].
    ExecInTask "alloc.exec" {
        /// The allocation.
        alloc: AllocId,
        /// The task.
        task: String,
        /// The program and its arguments.
        command: Vec<String>;
        /// Whether it gets a terminal.
        terminal: bool,
        /// Whether it may run without filesystem isolation, which needs a further capability.
        on_host: bool,
    } -> CommandOutput, |call| (Route::Alloc(call.alloc), All([AllocExec].into_iter().chain(call.on_host.then_some(AllocNodeExec)).map(|right| OfAlloc(call.alloc, right)).collect()));
}

records! {
    /// How a command would run.
    ExecTerms {
        /// Whether it would see the node's files.
        on_host: bool,
        /// The action's program and arguments.
        command: Vec<String>,
    }
}

/// What comes from a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutput {
    /// Bytes of its standard output, or of its terminal.
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Bytes of its standard error.
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Its exit code, which comes last.
    Exited(i32),
}

/// What is sent to a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandInput {
    /// Bytes for its standard input.
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The end of standard input.
    End,
    /// The rows and columns of its terminal.
    Resize(u16, u16),
}

impl CommandInput {
    /// Encodes this input as one piece of an upload.
    pub fn to_piece(&self) -> Result<Vec<u8>, CallError> {
        let mut piece = Vec::new();
        crate::codec::encode(self, &mut piece).map(|()| piece)
    }

    /// Decodes a piece made by [`Self::to_piece`].
    pub fn from_piece(piece: &[u8]) -> Result<Self, CallError> {
        crate::codec::decode(piece).map_err(CallError::invalid)
    }
}

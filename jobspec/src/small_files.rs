//! The files of node pools, quotas and variables.

use serde_json::Value;

use crate::lower::lower_single;
use crate::source::Source;
use crate::table::{Block, NODE_POOL, QUOTA_FILE, VARIABLE_FILE};
use crate::{Diagnostics, Limits, json, limits};

/// Reads a node pool, in HCL or JSON, as the JSON that the API takes. Diagnostics call the file `name`.
pub fn node_pool(name: &str, content: impl AsRef<[u8]>) -> Result<Value, Diagnostics> {
    read(name, content.as_ref(), Some("node_pool"), &NODE_POOL)
}

/// Like [`node_pool`], but reads a quota with its `name` and its `limit` blocks.
pub fn quota(name: &str, content: impl AsRef<[u8]>) -> Result<Value, Diagnostics> {
    read(name, content.as_ref(), None, &QUOTA_FILE)
}

/// Like [`node_pool`], but reads a variable with its `path` and `items`.
pub fn variable(name: &str, content: impl AsRef<[u8]>) -> Result<Value, Diagnostics> {
    read(name, content.as_ref(), None, &VARIABLE_FILE)
}

fn read(
    name: &str,
    content: &[u8],
    within: Option<&str>,
    block: &'static Block,
) -> Result<Value, Diagnostics> {
    let limits = Limits::default();
    let source = Source::read(name, content, &limits)?;
    if !source.is_json() {
        return limits::with_deep_stack(|| lower_single(&source, within, block, limits));
    }
    let read = source.require_utf8(|_| false).and_then(|()| json::parse(&source.text, &limits));
    read.map_err(|problem| Diagnostics::new([problem.in_source(&source)], vec![source.clone()]))
}

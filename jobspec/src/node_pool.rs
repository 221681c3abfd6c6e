//! Node pool files.

use crate::lower::lower_single;
use crate::source::Source;
use crate::table::NODE_POOL;
use crate::{Diagnostics, Limits, json, limits};

/// Reads a node pool, in HCL or JSON, as the JSON that the API takes. Diagnostics call the file `name`.
pub fn node_pool(name: &str, content: impl AsRef<[u8]>) -> Result<serde_json::Value, Diagnostics> {
    let limits = Limits::default();
    let source = Source::read(name, content.as_ref(), &limits)?;
    if !source.is_json() {
        return limits::with_deep_stack(|| lower_single(&source, "node_pool", &NODE_POOL, limits));
    }
    let read = source.require_utf8(|_| false).and_then(|()| json::parse(&source.text, &limits));
    read.map_err(|problem| Diagnostics::new([problem.in_source(&source)], vec![source.clone()]))
}

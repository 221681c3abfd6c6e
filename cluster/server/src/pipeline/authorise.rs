//! Whether a caller may make a call.

use drover_model::NodeId;
use drover_rpc::calls::RegisterNode;
use drover_rpc::{Call, CallError, Context, Credential, ErrorKind, Permission, Role};

use super::Pending;
use crate::server::Core;

fn denied(reason: &str) -> CallError {
    CallError::new(ErrorKind::Denied, format!("Permission denied: {reason}"))
}

/// What only the first server can tell, since those after it see that server as the caller.
pub(super) fn check_origin(permission: &Permission, context: &Context) -> Result<(), CallError> {
    match (permission, &context.origin.role) {
        (Permission::Server, Role::Client) => {
            Err(denied("only a server's certificate may make this call"))
        }
        (Permission::Server, _) if context.options.region.is_some() => {
            Err(denied("this call is not passed on"))
        }
        _ => Ok(()),
    }
}

pub(super) fn is_node(core: &Core, node: NodeId, credential: &Credential) -> bool {
    matches!(credential, Credential::Node(id, secret) if *id == node && core.store.snapshot().is_node_secret(node, secret))
}

/// There are no tokens yet, so users may do anything; nodes must prove who they are.
pub(super) fn check(core: &Core, call: &dyn Pending, context: &Context) -> Result<(), CallError> {
    let (Permission::OwnNode(node), credential) = (call.permission(), &context.options.credential)
    else {
        return Ok(());
    };
    if !matches!(credential, Credential::Node(id, _) if *id == node) {
        Err(denied("only a node itself may make this call"))
    } else if is_node(core, node, credential) || call.name() == RegisterNode::NAME {
        // Applying a registration fixes or checks the secret.
        Ok(())
    } else if core.store.snapshot().node(node).is_none() {
        Err(CallError::not_found(format!("node {node} not found")))
    } else {
        Err(denied("that is not the node's secret"))
    }
}

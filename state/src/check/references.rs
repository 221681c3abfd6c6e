//! What a record needs is there, and no record is newer than the state.
//!
//! Allocations, evaluations and deployments outlast their job and their node until they are
//! collected, so those are not needed.

use std::fmt::Arguments;

use drover_model::Index;

use super::{Checked, Inconsistency};
use crate::State;

pub(super) fn check(state: &State) -> Checked {
    let reached = |index: Index, record: Arguments<'_>| match index <= state.index {
        true => Ok(()),
        false => Err(Inconsistency::Ahead { record: record.to_string() }),
    };
    for stored in state.jobs(..) {
        let job = stored.job();
        let record = format_args!("job {}/{}", job.namespace, job.id);
        needs(record, format_args!("its namespace"), state.namespace(&job.namespace).is_some())?;
        reached(stored.modify_index.max(stored.current.spec.index), record)?;
    }
    for namespace in state.namespaces().filter(|namespace| !namespace.quota.is_empty()) {
        let record = format_args!("namespace {:?}", namespace.name.as_str());
        let quota = &namespace.quota;
        needs(record, format_args!("quota {quota:?}"), state.quota(quota).is_some())?;
    }
    for node in state.nodes(..) {
        let record = format_args!("node {}", node.id);
        needs(record, format_args!("its secret"), state.node_secret(node.id).is_some())?;
        needs(record, format_args!("pool {:?}", node.pool), state.node_pool(&node.pool).is_some())?;
        reached(node.modify_index, record)?;
    }
    for id in state.node_secrets.keys() {
        needs(format_args!("a secret"), format_args!("node {id}"), state.node(*id).is_some())?;
    }
    for alloc in state.allocs() {
        let record = format_args!("allocation {}", alloc.id);
        let has_group = (alloc.group_position as usize) < alloc.job().groups.len();
        needs(record, format_args!("its group"), has_group)?;
        reached(alloc.modify_index.max(alloc.desired_index), record)?;
    }
    for eval in state.evals(..) {
        reached(eval.modify_index, format_args!("evaluation {}", eval.id))?;
    }
    for deployment in state.deployments(..) {
        reached(deployment.modify_index, format_args!("deployment {}", deployment.id))?;
    }
    for instance in state.services() {
        let alloc = state.alloc(instance.alloc_id);
        needs(
            format_args!("instance {:?} of service {:?}", instance.id, instance.name),
            format_args!("live allocation {} on node {}", instance.alloc_id, instance.node_id),
            alloc.is_some_and(|of| of.node_id == instance.node_id && !of.status.is_terminal()),
        )?;
    }
    for variable in state.variables() {
        let key = &variable.key;
        let root_key = variable.items.key;
        let record = format_args!("variable {:?}", key.path);
        needs(record, format_args!("its namespace"), state.namespace(&key.namespace).is_some())?;
        needs(record, format_args!("root key {root_key}"), state.root_key(root_key).is_some())?;
        reached(variable.modify_index, record)?;
    }
    Ok(())
}

fn needs(record: Arguments<'_>, needed: Arguments<'_>, is_there: bool) -> Checked {
    match is_there {
        true => Ok(()),
        false => Err(Inconsistency::Reference {
            record: record.to_string(),
            missing: needed.to_string(),
        }),
    }
}

//! Mistakes that Nomad accepts and that show only when a task starts.
//!
//! A [`Parser`](crate::Parser) runs these, and one for the names of drivers; a server can
//! run them on the jobs that it is sent.

mod driver_names;
mod port_labels;
mod port_variables;

pub(crate) use driver_names::DriverNames;
use drover_model::FieldPath;
pub use port_labels::PortLabels;
pub use port_variables::PortVariables;

fn group_path(group: usize) -> FieldPath {
    FieldPath::root().field("TaskGroups").item(group)
}

fn task_path(group: usize, task: usize) -> FieldPath {
    group_path(group).field("Tasks").item(task)
}

/// Lints stop after this many problems, since each did-you-mean takes a while.
const MOST_FOUND: usize = 100;

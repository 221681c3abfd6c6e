//! A set of nodes that jobs must ask for by name.

use crate::Index;
use crate::block::block;
use crate::job::Labels;

block! {
    /// A set of nodes that jobs must ask for by name.
    pub struct NodePool {
        /// Names it.
        name "Name": String,
        /// What it is for.
        description "Description": String,
        /// Its owner's own notes.
        meta "Meta": Option<Labels>,
        /// The write that made it.
        create_index "CreateIndex": Index,
        /// The write that last changed it.
        modify_index "ModifyIndex": Index,
    }
}

impl NodePool {
    /// The pool that holds every node.
    pub const ALL: &str = "all";
    /// The pool of nodes and jobs that name none.
    pub const DEFAULT: &str = "default";
}

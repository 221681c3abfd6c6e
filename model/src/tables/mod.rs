//! The list of the state's tables, and what each kind of record says about itself.

mod namespace;
mod node_pool;
mod quota;

use std::borrow::Borrow;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::namespace::{NamespaceCapabilities, NamespaceRecord};
pub use self::node_pool::NodePool;
pub use self::quota::{
    QuotaDevice, QuotaError, QuotaLimit, QuotaResources, QuotaSpec, QuotaStorage,
};
use crate::acl::Permission;
use crate::{Change, Delta, Index};

/// Hands the list of tables to another macro, so that each crate derives its part from one list.
///
/// A row is `Variant(Record) field Topic { details }`. The variant names the table in a [`Change`]
/// and in a snapshot, so it must never change. There are three groups:
///
/// - `indexed` tables have secondary indexes, which `drover-state` keeps and restores by hand. The
///   detail is the key.
/// - `plain` tables hold a [`Record`]. They get their storage, changes and snapshot from here.
/// - `managed` tables hold a [`Managed`] record, and also get their calls, commands, events,
///   routes and replication. The details are the name on the wire and the names of the calls.
///
/// `tables!(all => m)`, `tables!(records => m)` and `tables!(managed => m)` call `m!` with the rows
/// of all three groups, the last two, and the last. `tables!(groups => m)` keeps the first apart.
#[macro_export]
macro_rules! tables {
    ($which:ident => $then:ident) => {
        $crate::tables! { @$which $then
            indexed {
                Job($crate::JobRecord) jobs Jobs { $crate::JobKey }
                Node($crate::Node) nodes Nodes { $crate::NodeId }
                Alloc($crate::Allocation) allocs Allocs { u64 }
                Eval($crate::Evaluation) evals Evals { $crate::EvalId }
                Deployment($crate::Deployment) deployments Deployments { $crate::DeploymentId }
                Service($crate::ServiceRegistration) services Services { ($crate::Namespace, String, String) }
                Token($crate::acl::Token) tokens Tokens { $crate::AccessorId }
            }
            plain {
                Policy($crate::acl::Policy) policies Policies {}
                Role($crate::acl::Role) roles Roles {}
                RootKey($crate::RootKey) root_keys Keyring {}
                Variable($crate::Variable) variables Variables {}
            }
            managed {
                // Ahead of the namespaces, so that a region copies a quota before what names it.
                Quota($crate::QuotaSpec) quotas Quotas {
                    "quota" ListQuotas PutQuota(quota) DeleteQuota
                }
                Namespace($crate::NamespaceRecord) namespaces Namespaces {
                    "namespace" ListNamespaces PutNamespace(namespace) DeleteNamespace
                }
                NodePool($crate::NodePool) pools NodePools {
                    "pool" ListNodePools PutNodePool(pool) DeleteNodePool
                }
            }
        }
    };
    (@all $then:ident indexed { $($a:tt)* } plain { $($b:tt)* } managed { $($c:tt)* }) => {
        $then! { $($a)* $($b)* $($c)* }
    };
    (@groups $then:ident indexed $a:tt plain { $($b:tt)* } managed { $($c:tt)* }) => {
        $then! { $a $($b)* $($c)* }
    };
    (@records $then:ident indexed $a:tt plain { $($b:tt)* } managed { $($c:tt)* }) => {
        $then! { $($b)* $($c)* }
    };
    (@managed $then:ident indexed $a:tt plain $b:tt managed { $($c:tt)* }) => {
        $then! { $($c)* }
    };
}

/// What a table holds. The type needs the fields `create_index` and `modify_index`.
pub trait Record: Row + Clone + Debug + PartialEq + Serialize + DeserializeOwned {
    /// What the table is sorted by.
    type Key: Clone + Debug + Ord;
    /// Whether other regions copy the table from the authoritative one.
    const IS_GLOBAL: bool = false;

    /// Identifies it in its table.
    fn key(&self) -> Self::Key;

    /// The records that every region has from the start.
    fn built_in() -> Vec<Self> {
        Vec::new()
    }
}

/// The part of a [`Record`] that [`tables!`](crate::tables!) implements.
pub trait Row: Sized + Send + Sync + 'static {
    /// `delta` as a change to this table.
    fn change(delta: Delta<Self>) -> Change;

    /// The record's `create_index` and `modify_index`.
    fn indexes(&self) -> (Index, Index);

    /// Sets the record's `create_index` and `modify_index`.
    fn set_indexes(&mut self, create_index: Index, modify_index: Index);
}

macro_rules! rows {
    ($($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*) => {$(
        impl Row for $record {
            fn change(delta: Delta<Self>) -> Change {
                Change::$variant(delta)
            }

            fn indexes(&self) -> (Index, Index) {
                (self.create_index, self.modify_index)
            }

            fn set_indexes(&mut self, create_index: Index, modify_index: Index) {
                self.create_index = create_index;
                self.modify_index = modify_index;
            }
        }
    )*};
}

tables!(records => rows);

/// A record that operators list, read, put and delete by its name.
pub trait Managed: Record<Key: Borrow<str> + From<String>> + Default {
    /// What messages call it, such as `node pool`.
    const NOUN: &str;
    /// The version that all servers of a region need before one may be written.
    const SINCE: [u64; 3];
    /// The topic of its events, `{TOPIC}Upserted` and `{TOPIC}Deleted`. With `None` it makes none.
    const EVENT_TOPIC: Option<&str>;
    /// The names that every region has from the start, and that cannot be changed.
    const FIXED: &[&str] = &[];

    /// Its key, as text.
    fn name(&self) -> &str;

    /// What it is for, in its owner's words.
    fn description(&self) -> &str;

    /// What a caller needs for `operation` on the record `name`. A list shows those that it may read.
    fn permission(operation: Operation, name: &str) -> Permission;
}

/// What is done to a [`Managed`] record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It is read.
    Read,
    /// It is added or changed.
    Put,
    /// It is removed.
    Delete,
}

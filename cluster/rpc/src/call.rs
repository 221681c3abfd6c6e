//! What every call declares.

use drover_model::{AllocId, NodeId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Permission;

/// An RPC that an agent answers. All are in [`calls`](crate::calls): do not implement this trait.
pub trait Call: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The call's name on the wire, which is the same in every version.
    const NAME: &'static str;
    /// The answer, or each item of it if it is a stream.
    type Reply: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Who answers it.
    fn route(&self) -> Route;

    /// What the caller must be allowed.
    fn permission(&self) -> Permission;
}

/// Who answers a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The region's leader, or any of its servers if the caller accepts a stale answer.
    Read,
    /// The region's leader.
    Write,
    /// The leader of the authoritative region, for what all regions share.
    Global,
    /// The region's leader, though it changes nothing.
    Leader,
    /// The first server of the region that gets it.
    AnyServer,
    /// The node that has this allocation.
    Alloc(AllocId),
    /// This node.
    Node(NodeId),
}

/// Makes calls of existing types. After `=>` come the reply, who answers, and the permission.
macro_rules! impl_calls {
    ($($name:ident $wire:expr => $reply:ty, |$call:pat_param| ($route:expr, $permission:expr);)*) => {$(
        impl $crate::Call for $name {
            const NAME: &'static str = $wire;
            type Reply = $reply;

            #[allow(unused_variables)]
            fn route(&self) -> $crate::Route {
                let $call = self;
                $route
            }

            #[allow(unused_variables)]
            fn permission(&self) -> $crate::Permission {
                let $call = self;
                $permission
            }
        }
    )*};
}

/// Declares calls. `new` takes the fields before the `;`, and those after it start out empty.
macro_rules! calls {
    ($(
        $(#[$meta:meta])*
        $name:ident $wire:literal $fields:tt -> $reply:ty, |$call:pat_param| $access:tt;
    )*) => {
        drover_model::messages! { $($(#[$meta])* $name $fields)* }
        $crate::call::impl_calls! { $($name $wire => $reply, |$call| $access;)* }
    };
}

/// Declares parts of calls and replies, which may gain fields in later versions.
macro_rules! records {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }
    )*};
}

pub(crate) use {calls, impl_calls, records};

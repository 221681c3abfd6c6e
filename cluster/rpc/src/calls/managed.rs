//! Listing, putting and deleting the records that operators manage by name.

use std::borrow::Borrow;
use std::sync::Arc;

use drover_model::acl::{Policy, Role, Token};
use drover_model::{Managed, Operation, Record, Secret, messages, tables, write};

use super::Written;
use crate::Permission::{Anyone, Management};
use crate::Route;
use crate::call::{calls, impl_calls, records};

/// A built-in record is not copied, so each region writes its own.
fn writer_of<R: Managed>(name: &str) -> Route {
    if R::IS_GLOBAL && !R::FIXED.contains(&name) { Route::Global } else { Route::Write }
}

macro_rules! managed_calls {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        $(use write::{$put, $delete};)*

        messages! {$(
            #[doc = concat!("Lists the records of the table `", stringify!($field), "` that the caller may read.")]
            $list {;
                /// Only the record with this name.
                name: Option<<$record as Record>::Key>,
            }
        )*}

        impl_calls! {$(
            $list concat!($wire, ".list") => Vec<Arc<$record>>, |call| (
                Route::Read,
                call.name.as_ref().map_or(Anyone, |name| <$record>::permission(Operation::Read, name.borrow()))
            );
            $put concat!($wire, ".put") => Written, |call| (
                writer_of::<$record>(call.$put_field.name()),
                <$record>::permission(Operation::Put, call.$put_field.name())
            );
            $delete concat!($wire, ".delete") => Written, |call| (
                writer_of::<$record>(call.name.borrow()),
                <$record>::permission(Operation::Delete, call.name.borrow())
            );
        )*}

        records! {
            /// What all regions share.
            GlobalRecords {
                /// The policies.
                policies: Vec<Arc<Policy>>,
                /// The roles.
                roles: Vec<Arc<Role>>,
                /// The global tokens.
                tokens: Vec<(Arc<Token>, Secret)>,
                $(
                    /// The records of this table, if it is replicated to all regions.
                    $field: Vec<Arc<$record>>,
                )*
            }
        }
    };
}

tables!(managed => managed_calls);

calls! {
    /// Reads all that other regions copy from the authoritative one.
    ReadGlobal "acl.global" {} -> GlobalRecords, |_| (Route::Read, Management);
}

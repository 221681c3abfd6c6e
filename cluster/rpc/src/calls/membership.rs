//! Which servers there are.

use crate::call::calls;
use crate::{Permission, Route};

calls! {
    /// Streams the RPC addresses of the region's servers: now, and whenever they change.
    WatchServers "status.watch-servers" {} -> Vec<String>, |_| (Route::AnyServer, Permission::Public);
}

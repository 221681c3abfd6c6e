//! What a node pool has, and what it lacks.

use drover_model::PoolExplanation;

use crate::Permission;
use crate::Route::{Leader, Read};
use crate::call::{calls, records};

calls! {
    /// Reads how much of a pool's devices and custom resources is allocated.
    GetPoolUsage "pool.usage" {
        /// The pool.
        pool: String,
    } -> Option<PoolUsage>, |call| (Read, Permission::READ_NODES.and_pool(Some(&call.pool)));

    /// Tells what is stranded in a pool, and which nodes would place all that waits in it.
    ExplainPool "pool.explain" {
        /// The pool.
        pool: String,
    } -> PoolExplanation, |call| (Leader, Permission::READ_NODES.and_pool(Some(&call.pool)));
}

records! {
    /// How much there is of one model of device, or of one custom resource.
    Supply {
        /// A device's `vendor/type/model`, or the resource's name.
        name: String,
        /// How much there is. Unhealthy devices do not count.
        total: f64,
        /// How much allocations have taken. It exceeds the total if that was lowered since.
        used: f64,
    }

    /// The devices and custom resources of a pool, each sorted by name.
    PoolUsage {
        /// The devices of its ready nodes.
        devices: Vec<Supply>,
        /// The custom resources of its ready nodes.
        node_resources: Vec<Supply>,
        /// Its own custom resources.
        pool_resources: Vec<Supply>,
    }
}

impl Supply {
    /// How much is left.
    pub fn free(&self) -> f64 {
        // Shares are in millionths, and 2 - 1.9 is not 0.1 in binary.
        ((self.total - self.used).max(0.0) * 1e6).round() / 1e6
    }
}

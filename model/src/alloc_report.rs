//! What a node says about an allocation.

use serde::{Deserialize, Serialize};

use crate::block::block;
use crate::{AllocId, Allocation, ClientStatus, DeploymentId, Index, TaskState, Timestamp};

/// Whether an allocation counts as healthy for its deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Whether it is healthy.
    #[serde(rename = "h")]
    pub healthy: bool,
    /// When that was decided.
    #[serde(rename = "t")]
    pub time: Timestamp,
}

impl Health {
    /// A health result decided at `time`.
    pub fn new(healthy: bool, time: Timestamp) -> Self {
        Self { healthy, time }
    }
}

block! {
    /// All that a node says about an allocation. A newer report replaces an older one.
    pub struct AllocReport {
        /// The allocation.
        id "i": AllocId,
        /// The allocation's client status.
        status "u": ClientStatus,
        /// The state of each task.
        tasks "t": Vec<TaskState>,
        /// The deployment that `health` is meant for.
        deployment_id "d": Option<DeploymentId>,
        /// The allocation's deployment health, once that is decided.
        health "y": Option<Health>,
        /// Its own network, once it has one.
        network "n": Option<Box<NetworkStatus>>,
        /// The index of the version of its job that its node has, if the servers wait to hear that.
        spec_index "v": Option<Index>,
    }
}

impl AllocReport {
    /// A report with `status` and no tasks, from a node that has this version of `alloc`.
    pub fn new(alloc: &Allocation, status: ClientStatus) -> Self {
        let is_awaited = alloc.history().former_disconnect.is_some();
        let spec_index = is_awaited.then_some(alloc.spec.index);
        Self { id: alloc.id, status, spec_index, ..Self::default() }
    }
}

block! {
    /// An allocation's place in a network of its own.
    pub struct NetworkStatus {
        /// The network interface inside the allocation.
        interface "InterfaceName": String,
        /// Its address, which is the IPv6 one only if there is no other.
        address "Address": Option<std::net::IpAddr>,
        /// Its IPv6 address.
        address_v6 "AddressIPv6": Option<std::net::IpAddr>,
        /// The name resolution that the network's plugins have asked for.
        dns "DNS": Option<crate::job::Dns>,
    }
}

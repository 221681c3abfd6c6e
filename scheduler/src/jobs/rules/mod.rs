//! The built-in policy, written on the public traits.

mod affinity;
mod anti_affinity;
mod constraint;
mod cores;
mod custom;
mod device_match;
mod devices;
mod distinct;
mod job_affinity;
mod lint;
mod node_offers;
mod operator;
mod packing;
mod ports;
mod resources;
mod scope;
mod spread;
mod version;

use crate::SchedulerBuilder;

pub(crate) use device_match::DeviceMatcher;
pub use lint::ConstraintLint;
pub(crate) use operator::resolve;
pub(crate) use scope::is_in_pool;

/// Adds all the built-in rules. A node is counted under the first filter that rejects it.
pub(crate) fn add_built_ins(builder: SchedulerBuilder) -> SchedulerBuilder {
    builder
        .filter("node-pool", scope::Pool)
        .filter("datacenters", scope::Datacenters)
        .filter("constraints", constraint::Constraints::default())
        .filter("drivers", node_offers::Drivers)
        .filter("features", node_offers::Features)
        .filter("host-volumes", node_offers::HostVolumes)
        .filter("host-networks", node_offers::HostNetworks)
        .filter("host-devices", devices::HostDevices::default())
        .filter("distinct-hosts", distinct::DistinctHosts)
        .filter("other-jobs", job_affinity::OtherJobs)
        .assigner("cores", cores::Cores)
        .filter("resources", resources::Resources)
        .filter("custom-resources", custom::CustomResources)
        .assigner("devices", devices::Devices::default())
        .assigner("ports", ports::Ports)
        .scorer("binpack", packing::Packing)
        .scorer("stranded-devices", packing::StrandedDevices)
        .scorer("job-anti-affinity", anti_affinity::JobAntiAffinity)
        .scorer("node-reschedule-penalty", anti_affinity::ReschedulePenalty)
        .scorer("node-affinity", affinity::Affinities::default())
        .scorer("device-affinity", devices::Devices::default())
        .scorer("job-affinity", job_affinity::OtherJobs)
        .set_rule("pool-resources", custom::CustomResources)
        .set_rule("nearby-jobs", job_affinity::OtherJobs)
        .set_rule("distinct-property", distinct::DistinctProperty)
        .set_rule("allocation-spread", spread::Spreads)
}

//! The blocks of a stored job. Nomad fills some in that were not written, and leaves others out.
//!
//! Whatever is filled in here is read back as not written, so a job that is sent back is the same.

use drover_model::JobVersion;
use drover_model::job::{
    Check, Connect, Group, Network, Proxy, Scaling, Service, SidecarService, Task, Upstream,
};
use drover_rpc::calls::ScalingPolicy;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::amend::Amend;
use super::{OrEmpty, to_value};

pub(super) struct Spec<'a>(pub(super) &'a JobVersion);

impl Serialize for Spec<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let job = &self.0.job;
        let update = job.update.as_ref().map_or_else(no_update, to_value);
        let groups = each(&job.groups, |each| group(self.0, each));
        let job = job.omit("Migrate").omit("Reschedule").set("Update", update);
        job.set("TaskGroups", groups).serialize(serializer)
    }
}

fn each<'a, T, V>(all: &'a [T], view: impl Fn(&'a T) -> V) -> Vec<V> {
    all.iter().map(view).collect()
}

fn no_update() -> Value {
    json!({
        "MaxParallel": 0, "HealthCheck": "", "MinHealthyTime": 0, "HealthyDeadline": 0,
        "ProgressDeadline": 0, "AutoRevert": false, "AutoPromote": false, "Canary": 0, "Stagger": 0,
    })
}

fn group<'a>(spec: &'a JobVersion, group: &'a Group) -> impl Serialize {
    group
        .set("Networks", each(&group.networks, network))
        .set("Services", each(&group.services, service))
        .set("Scaling", group.scaling.as_ref().map(|block| scaling(spec, group, "", block)))
        .set("Tasks", each(&group.tasks, move |each| task(spec, group, each)))
}

fn task<'a>(spec: &'a JobVersion, group: &'a Group, task: &'a Task) -> impl Serialize {
    let resources = (&task.resources).set("Networks", each(&task.resources.networks, network));
    let policies = each(&task.scaling_policies, |block| scaling(spec, group, &task.name, block));
    task.set("Identity", task.identity.clone().unwrap_or_default().with_defaults())
        .set("Resources", resources)
        .set("Services", each(&task.services, service))
        .set("ScalingPolicies", policies)
}

pub(super) fn network(network: &Network) -> impl Serialize {
    network.set_or_omit("DNS", network.dns.as_ref()).set_or_omit("CNI", network.cni.as_ref())
}

fn scaling(spec: &JobVersion, group: &Group, task: &str, block: &Scaling) -> Value {
    let policy = ScalingPolicy::of(spec, &group.name, task, block);
    let view = block.set("ID", policy.id).set("Target", policy.scaling.target);
    to_value(view.set("CreateIndex", policy.create_index).set("ModifyIndex", policy.modify_index))
}

fn service(service: &Service) -> impl Serialize {
    service
        .set_or_omit("CheckRestart", service.check_restart.as_ref())
        .set("Checks", each(&service.checks, check))
        .set("Connect", service.connect.as_deref().map(connect))
}

fn check(check: &Check) -> impl Serialize {
    check.set("AddressMode", OrEmpty(check.address_mode))
}

fn connect(connect: &Connect) -> impl Serialize {
    connect.set("SidecarService", connect.sidecar_service.as_ref().map(sidecar))
}

fn sidecar(sidecar: &SidecarService) -> impl Serialize {
    sidecar.set("Proxy", sidecar.proxy.as_ref().map(proxy))
}

fn proxy(proxy: &Proxy) -> impl Serialize {
    let proxy_view = proxy.set_or_omit("ExposeConfig", proxy.expose_config.as_ref());
    proxy_view.set("Upstreams", each(&proxy.upstreams, upstream))
}

fn upstream(upstream: &Upstream) -> impl Serialize {
    upstream.set("MeshGateway", upstream.mesh_gateway.clone().unwrap_or_default())
}

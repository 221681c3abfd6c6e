//! Short ways to make jobs, nodes and allocations, for tests and benchmarks.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::job::{Group, Job, JobType, Port, Task};
use crate::{
    AllocId, Allocation, Capacity, DriverStatus, HostNetwork, Index, JobVersion, Node, NodeId,
    NodeStatus,
};

/// A service job with one group, `web`, of one `raw_exec` task, `main`, that sleeps.
pub fn service_job(id: &str) -> JobBuilder {
    job(id, JobType::Service)
}

/// Like [`service_job`], but a batch job.
pub fn batch_job(id: &str) -> JobBuilder {
    job(id, JobType::Batch)
}

/// Like [`service_job`], but a job of type `kind`.
pub fn job(id: &str, kind: JobType) -> JobBuilder {
    let task =
        json!({"Name": "main", "Driver": "raw_exec", "Resources": {"CPU": 100, "MemoryMB": 128}});
    let json = json!({"ID": id, "Type": kind, "TaskGroups": [{"Name": "web", "Tasks": [task]}]});
    JobBuilder(Job::decode(&json).0).script("exec sleep 600")
}

/// Changes a job step by step. What concerns a group or a task is done to each.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobBuilder(Job);

impl JobBuilder {
    /// Changes the job.
    pub fn with(mut self, change: impl FnOnce(&mut Job)) -> Self {
        change(&mut self.0);
        self
    }

    /// Changes each group.
    pub fn group(self, change: impl FnMut(&mut Group)) -> Self {
        self.with(|job| job.groups.iter_mut().for_each(change))
    }

    /// Changes each task.
    pub fn task(self, mut change: impl FnMut(&mut Task)) -> Self {
        self.group(|group| group.tasks.iter_mut().for_each(&mut change))
    }

    /// Sets the count.
    pub fn count(self, count: u32) -> Self {
        self.group(|group| group.count = count)
    }

    /// Sets the processor time and the memory.
    pub fn resources(self, cpu_mhz: u32, memory_mb: u32) -> Self {
        self.task(|task| {
            task.resources.cpu_mhz = cpu_mhz;
            task.resources.memory_mb = memory_mb;
        })
    }

    /// Runs `script` in a shell.
    pub fn script(self, script: &str) -> Self {
        let config = [("command", Value::from("/bin/sh")), ("args", json!(["-c", script]))];
        self.task(|task| {
            task.config =
                config.iter().map(|(key, value)| ((*key).to_owned(), value.clone())).collect()
        })
    }

    /// Sets an environment variable, which makes an update destructive.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.task(|task| drop(task.env.insert(name.to_owned(), value.to_owned())))
    }

    /// Adds a dynamic port.
    pub fn dynamic_port(self, label: &str) -> Self {
        self.static_port(label, 0)
    }

    /// Adds a static port.
    pub fn static_port(self, label: &str, value: u16) -> Self {
        self.group(|group| {
            group.networks.resize_with(1, Default::default);
            let network = &mut group.networks[0];
            let ports =
                if value == 0 { &mut network.dynamic_ports } else { &mut network.static_ports };
            ports.push(Port { label: label.to_owned(), value, ..Port::default() });
        })
    }

    /// Replaces all allocations at once on an update, with no deployment.
    pub fn without_deployments(self) -> Self {
        self.group(|group| group.update.iter_mut().for_each(|update| update.max_parallel = 0))
    }

    /// The job.
    pub fn build(mut self) -> Job {
        self.0.fill_defaults();
        self.0
    }

    /// The job as version 0, registered by the first write.
    pub fn registered(self) -> Arc<JobVersion> {
        Arc::new(JobVersion {
            job: self.build(),
            index: Index(1),
            create_index: Index(1),
            ..JobVersion::default()
        })
    }

    /// The first allocation of the first group, on [`node`] 1.
    pub fn alloc(self, id: AllocId) -> Allocation {
        Allocation::new(id, self.registered(), 0, 0, node(1).id)
    }
}

/// The ready node `node-NUMBER` on loopback, with `raw_exec`, 4,000 MHz, 8 GiB and 100 GiB of disk.
pub fn node(number: u32) -> Node {
    let driver = DriverStatus { detected: true, healthy: true, ..DriverStatus::default() };
    Node {
        id: NodeId::from_u128(u128::from(number) << 96),
        name: format!("node-{number}"),
        attributes: [("kernel.name".to_owned(), "linux".to_owned())].into(),
        drivers: [("raw_exec".to_owned(), driver)].into(),
        capacity: Capacity::new(4000, 8192, 100 * 1024),
        cores: 2,
        networks: vec![HostNetwork::default()],
        status: NodeStatus::Ready,
        ..Node::default()
    }
}

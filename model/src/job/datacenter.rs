//! Which datacenters a job may run in.

use super::Job;
use crate::fits_wildcards;

impl Job {
    /// Whether the job's `datacenters` match the datacenter `name`.
    pub fn allows_datacenter(&self, name: &str) -> bool {
        self.datacenters.is_empty()
            || self.datacenters.iter().any(|pattern| fits_wildcards(pattern, name))
    }
}

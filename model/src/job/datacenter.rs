//! Which datacenters a job may run in.

use super::Job;
use crate::fits_wildcards;

impl Job {
    /// Whether its `datacenters` take in the one called `name`.
    pub fn allows_datacenter(&self, name: &str) -> bool {
        self.datacenters.is_empty()
            || self.datacenters.iter().any(|pattern| fits_wildcards(pattern, name))
    }
}

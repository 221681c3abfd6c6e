//! Which datacenters a job may run in.

use super::Job;

impl Job {
    /// Whether its `datacenters` take in the one called `name`.
    pub fn allows_datacenter(&self, name: &str) -> bool {
        self.datacenters.is_empty() || self.datacenters.iter().any(|pattern| matches(pattern, name))
    }
}

/// Whether `name` fits `pattern`, in which `*` is any text and nothing else is special.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let find =
        |name| middle.split('*').try_fold(name, |left: &str, part| Some(left.split_once(part)?.1));
    between.and_then(find).is_some()
}

//! Feature gates that keep log entries back until all servers can apply them.

use drover_rpc::{CallError, ErrorKind};
use drover_state::raft::Members;

use super::Directory;

/// A feature that writes log entries which servers before some version cannot apply.
///
/// It is enabled in a region once all of that region's servers have that version. Other regions
/// have their own logs, and do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    name: &'static str,
    since: [u64; 3],
}

impl Feature {
    /// The feature `name`, which came with this major, minor and patch version.
    pub const fn new(name: &'static str, since: [u64; 3]) -> Self {
        Self { name, since }
    }

    pub(crate) fn check_among(
        &self,
        directory: &Directory,
        members: &Members,
    ) -> Result<(), CallError> {
        let blocker = |id| match directory.member(id) {
            Some(member) if parse_version(&member.card.version) >= self.since => None,
            Some(member) => Some(format!("{} has {}", member.card.name, member.card.version)),
            None => Some(format!("the version of server {id} is not known")),
        };
        let ids = members.keys().copied().chain(members.is_empty().then_some(directory.id));
        let blockers: Vec<String> = ids.filter_map(blocker).collect();
        if blockers.is_empty() {
            return Ok(());
        }
        let name = self.name;
        let [major, minor, patch] = self.since;
        let region = &directory.region;
        let message = format!(
            "{name} needs version {major}.{minor}.{patch} on all servers of region {region:?}: {}",
            blockers.join(", ")
        );
        Err(CallError::new(ErrorKind::Unsupported, message))
    }
}

/// The major, minor and patch number. What is missing counts as 0.
pub(crate) fn parse_version(version: &str) -> [u64; 3] {
    let mut numbers = version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).fuse();
    [(); 3].map(|()| numbers.next().unwrap_or(0))
}

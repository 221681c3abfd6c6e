//! Holding back what older servers could not apply.

use drover_rpc::{CallError, ErrorKind};

use crate::server::Core;

/// Something that puts into the log what servers before some version cannot apply.
///
/// It is on in a region once all of that region's servers have the version. Other regions have
/// logs of their own, and no say.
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

    pub(crate) fn check(&self, core: &Core) -> Result<(), CallError> {
        let is_new_enough = |version: &str| {
            version.split(['.', '-', '+']).map_while(|part| part.parse::<u64>().ok()).ge(self.since)
        };
        let hindrance = |id| match core.directory.member(id) {
            Some(member) if is_new_enough(&member.card.version) => None,
            Some(member) => Some(format!("{} has {}", member.card.name, member.card.version)),
            None => Some(format!("the version of server {id} is not known")),
        };
        let mut ids: Vec<_> = core.log.members().keys().copied().collect();
        ids.extend(ids.is_empty().then_some(core.directory.id));
        let hindrances: Vec<String> = ids.into_iter().filter_map(hindrance).collect();
        if hindrances.is_empty() {
            return Ok(());
        }
        let (name, [major, minor, patch], region) = (self.name, self.since, &core.config.region);
        let message = format!(
            "{name} needs version {major}.{minor}.{patch} on all servers of region {region:?}: {}",
            hindrances.join(", ")
        );
        Err(CallError::new(ErrorKind::Unsupported, message))
    }
}

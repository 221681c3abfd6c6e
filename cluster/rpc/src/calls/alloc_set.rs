//! Many allocations in one reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{Allocation, Index, JobVersion};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A list of allocations whose encoding holds each job version once, not once per allocation.
#[derive(Clone, Debug, Default)]
pub struct AllocSet(pub Vec<Arc<Allocation>>);

struct Detached<'a>(&'a [Arc<Allocation>]);

impl Serialize for Detached<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|alloc| alloc.detached()))
    }
}

impl Serialize for AllocSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let versions: BTreeMap<Index, &JobVersion> =
            self.0.iter().map(|alloc| (alloc.spec.index, &*alloc.spec)).collect();
        (versions, Detached(&self.0)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AllocSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        type Wire = (BTreeMap<Index, Arc<JobVersion>>, Vec<Allocation<Index>>);
        let (versions, allocs) = Wire::deserialize(deserializer)?;
        let attach = |alloc: Allocation<Index>| match versions.get(&alloc.spec) {
            Some(spec) => Ok(Arc::new(alloc.with_spec(Arc::clone(spec)))),
            None => Err(D::Error::custom(format!("allocation {} came without its job", alloc.id))),
        };
        allocs.into_iter().map(attach).collect::<Result<_, _>>().map(Self)
    }
}

impl FromIterator<Arc<Allocation>> for AllocSet {
    fn from_iter<I: IntoIterator<Item = Arc<Allocation>>>(allocs: I) -> Self {
        Self(allocs.into_iter().collect())
    }
}

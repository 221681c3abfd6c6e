//! Cutting a list to the part that was asked for.

use std::collections::{BTreeSet, HashSet};
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use drover_model::acl::Capability;
use drover_model::{Allocation, Index, JobKey, JobRecord, Namespace, NodeId};
use drover_rpc::CallError;
use drover_rpc::calls::{Allocs, Listed, Listing, Position};
use drover_state::State;

use crate::pipeline::Caller;

/// The namespaces that a list is for and that its reader may see, worked out once for all records.
pub(super) struct Visible(Option<BTreeSet<Namespace>>);

impl Visible {
    pub(super) fn to(
        state: &State,
        wanted: Option<&Namespace>,
        caller: &Caller,
        capability: Capability,
    ) -> Self {
        Self::by(state, wanted, caller, |namespace| {
            caller.rights.in_namespace(namespace, capability)
        })
    }

    pub(super) fn by(
        state: &State,
        wanted: Option<&Namespace>,
        caller: &Caller,
        allows: impl Fn(&Namespace) -> bool,
    ) -> Self {
        Self(match wanted {
            None if caller.rights.is_management() => None,
            None => {
                Some(state.namespaces().map(|found| found.name.clone()).filter(allows).collect())
            }
            Some(only) => Some([only.clone()].into_iter().filter(allows).collect()),
        })
    }

    pub(super) fn has(&self, namespace: &Namespace) -> bool {
        self.0.as_ref().is_none_or(|visible| visible.contains(namespace))
    }

    /// `record` if its namespace is visible, and otherwise its stub.
    pub(super) fn whole_or_stub(&self, record: Arc<JobRecord>) -> Arc<JobRecord> {
        if self.has(&record.job().namespace) { record } else { Arc::new(record.to_stub()) }
    }

    /// The jobs in the visible namespaces whose ids begin with `prefix`.
    pub(super) fn jobs<'a>(
        self,
        state: &'a State,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Arc<JobRecord>> {
        state
            .namespaces()
            .filter(move |found| self.has(&found.name))
            .flat_map(move |found| state.jobs_in(&found.name, prefix))
    }

    /// The page of those jobs that are wanted.
    pub(super) fn page_of_jobs(
        self,
        state: &State,
        listing: &Listing,
        is_wanted: impl Fn(&JobRecord) -> bool,
    ) -> Result<Vec<Arc<JobRecord>>, CallError> {
        if !listing.prefix.is_empty() {
            return page(listing, self.jobs(state, &listing.prefix).filter(|job| is_wanted(job)));
        }
        let first = listing.first_job();
        let namespaces = state.namespaces();
        let keys_in = |namespace: &Namespace| {
            let all =
                JobKey::new(namespace.clone(), "")..JobKey::new(&*format!("{namespace}\0"), "");
            let start = Bound::Included(all.start.clone());
            let end = Bound::Excluded(all.end.clone());
            match first.clone() {
                Some(first) if all.contains(&first) && listing.reverse => {
                    Some((start, Bound::Included(first)))
                }
                Some(first) if all.contains(&first) => Some((Bound::Included(first), end)),
                Some(first) if (first < all.start) == listing.reverse => None,
                _ => Some((start, end)),
            }
        };
        let visible = namespaces.filter(|found| self.has(&found.name));
        let ranges: Vec<_> = visible.filter_map(|found| keys_in(&found.name)).collect();
        let jobs = ranges.into_iter().flat_map(|keys| state.jobs(keys));
        page_in_order(listing, jobs.filter(|job| is_wanted(job)), std::ptr::from_ref)
    }
}

/// The records from the listing's position on, in order, up to its limit.
pub(super) fn page<'a, T: Listed + 'a>(
    listing: &Listing,
    records: impl Iterator<Item = &'a Arc<T>>,
) -> Result<Vec<Arc<T>>, CallError> {
    let mut records = records.map(|record| (record.position(listing), record)).peekable();
    let order = |this: &Position, that: &Position| {
        if listing.reverse { that.cmp(this) } else { this.cmp(that) }
    };
    let from = records
        .peek()
        .filter(|_| !listing.from.is_empty())
        .map(|(sample, _)| sample.sibling(&listing.from))
        .transpose()?;
    let mut placed = Vec::<(Position, &Arc<T>)>::new();
    let limit = listing.limit.unwrap_or(usize::MAX);
    let cut = |placed: &mut Vec<(Position, &Arc<T>)>| {
        if limit < placed.len() {
            placed.select_nth_unstable_by(limit, |this, that| order(&this.0, &that.0));
            placed.truncate(limit);
        }
    };
    for record in records
        .filter(|(position, _)| from.as_ref().is_none_or(|from| order(position, from).is_ge()))
    {
        placed.push(record);
        // A page of a long list takes no more memory than a page.
        if placed.len() / 4 > limit {
            cut(&mut placed);
        }
    }
    cut(&mut placed);
    placed.sort_unstable_by(|this, that| order(&this.0, &that.0));
    Ok(placed.into_iter().map(|(_, record)| Arc::clone(record)).collect())
}

/// The keys from `first` on, in the listing's direction.
pub(super) fn onwards<K>(listing: &Listing, first: Option<K>) -> (Bound<K>, Bound<K>) {
    let first = first.map_or(Bound::Unbounded, Bound::Included);
    if listing.reverse { (Bound::Unbounded, first) } else { (first, Bound::Unbounded) }
}

/// The range of create indexes from the listing's position on, in its direction.
pub(super) fn writes_onwards(listing: &Listing) -> RangeInclusive<Index> {
    match (listing.first_index(), listing.reverse) {
        (Some(first), true) => Index(0)..=first,
        (first, _) => first.unwrap_or(Index(0))..=Index(u64::MAX),
    }
}

/// Like [`page`], but stops reading `records` soon after the page is full.
///
/// `records` must be in list order from the listing's position, except among those of equal `rank`.
pub(super) fn page_in_order<'a, T: Listed + 'a, R: PartialEq>(
    listing: &Listing,
    mut records: impl DoubleEndedIterator<Item = &'a Arc<T>>,
    rank: impl Fn(&'a T) -> R,
) -> Result<Vec<Arc<T>>, CallError> {
    let records = std::iter::from_fn(|| match listing.reverse {
        true => records.next_back(),
        false => records.next(),
    });
    let mut first = None;
    let mut last = None;
    let mut counted = 0;
    let needed = records.take_while(|&record| {
        let is_needed =
            listing.limit.is_none_or(|limit| counted < limit) || last == Some(rank(record));
        // Records of the first rank may all be before the position, so they do not count.
        counted += usize::from(*first.get_or_insert_with(|| rank(record)) != rank(record));
        last = Some(rank(record));
        is_needed
    });
    page(listing, needed)
}

pub(super) fn with_nodes(
    state: &State,
    allocs: impl IntoIterator<Item = Arc<Allocation>>,
) -> Allocs {
    let mut reply = Allocs { set: allocs.into_iter().collect(), ..Allocs::default() };
    // A separate pass, so that the processor can prefetch many allocations at once.
    let ids: Vec<NodeId> = reply.set.0.iter().map(|alloc| alloc.node_id).collect();
    let nodes = HashSet::<NodeId>::from_iter(ids).into_iter().filter_map(|id| state.node(id));
    reply.node_names = nodes.map(|node| (node.id, node.name.clone())).collect();
    reply
}

/// Adds the nodes that are available to the jobs of these allocations.
pub(super) fn with_reach(state: &State, mut reply: Allocs) -> Allocs {
    if reply.set.0.is_empty() {
        return reply;
    }
    let mut ready = std::collections::BTreeMap::<(&str, &str), u32>::new();
    for node in state.nodes(..).filter(|node| node.is_schedulable()) {
        *ready.entry((&node.pool, &node.datacenter)).or_default() += 1;
    }
    for alloc in &reply.set.0 {
        let job = alloc.job();
        reply.reach.entry(alloc.spec.index).or_insert_with(|| {
            let mut reach = drover_rpc::calls::ReadyNodes::default();
            for (&(pool, datacenter), count) in &ready {
                if job.node_pool == pool || job.node_pool == drover_model::NodePool::ALL {
                    reach.in_pool += count;
                    if job.allows_datacenter(datacenter) {
                        *reach.by_datacenter.entry(datacenter.to_owned()).or_default() += count;
                    }
                }
            }
            reach
        });
    }
    reply
}

/// All of `allocs` as they come, or the page of them that `listing` asks for.
pub(super) fn part_of<'a>(
    state: &State,
    allocs: impl Iterator<Item = &'a Arc<Allocation>>,
    listing: Option<&Listing>,
) -> Result<Allocs, CallError> {
    Ok(match listing {
        Some(listing) => with_nodes(state, page(listing, allocs)?),
        None => with_nodes(state, allocs.cloned()),
    })
}

/// Whether `name` contains `search`, ignoring case.
pub(super) fn holds(name: &str, search: &str) -> bool {
    search.is_empty() || name.to_lowercase().contains(&search.to_lowercase())
}

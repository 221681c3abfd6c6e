//! Pages of any size add up to the whole list.

use std::sync::Arc;

use drover_model::{NamespaceRecord, Secret, testing};
use drover_rpc::calls::{self, Listed, Listing};
use drover_rpc::{Call, Credential, Peer};

use crate::harness::{start, until};

/// The positions of the records that `listing` gives.
async fn ask<C: Call, T: Listed>(
    peer: &Peer,
    listing: &Listing,
    call: fn(Listing) -> C,
    records: fn(C::Reply) -> Vec<Arc<T>>,
) -> Vec<calls::Position> {
    let found = records(peer.call(call(listing.clone())).await.unwrap());
    found.iter().map(|record| record.position(listing)).collect()
}

async fn check<C: Call, T: Listed>(
    peer: &Peer,
    count: usize,
    call: fn(Listing) -> C,
    records: fn(C::Reply) -> Vec<Arc<T>>,
) {
    for (namespace, reverse) in [(None, false), (None, true), (Some("b"), false), (Some("b"), true)]
    {
        let mut listing =
            Listing { namespace: namespace.map(Into::into), reverse, ..Listing::default() };
        let all = ask(peer, &listing, call, records).await;
        assert!(all.is_sorted_by(|a, b| (a > b) == reverse), "{}", C::NAME);
        assert!(all.len() >= if namespace.is_none() { count } else { count / 3 }, "{}", C::NAME);
        for (start, limit) in (0..all.len()).flat_map(|start| [(start, 1), (start, 5)]) {
            listing.from = all[start].to_string();
            listing.limit = Some(limit);
            let page = ask(peer, &listing, call, records).await;
            assert_eq!(page, all[start..all.len().min(start + limit)], "{} {listing:?}", C::NAME);
        }
    }
}

#[tokio::test]
async fn a_page_is_the_part_of_the_list_that_begins_at_its_token() {
    let server = start("only", |config| config.min_heartbeat_ttl = "1h".parse().unwrap()).await;
    let peer = server.peer();
    for node in (1..=7).map(testing::node) {
        let own = peer.clone().with_credential(Credential::Node(node.id, Secret::new("secret")));
        own.call(calls::RegisterNode::new(node.into())).await.unwrap();
    }
    for name in ["b", "a", "b-2"] {
        let namespace = NamespaceRecord { name: name.into(), ..NamespaceRecord::default() };
        peer.call(calls::PutNamespace::new(namespace)).await.unwrap();
        for id in ["web", "api", "cache"] {
            let job = testing::service_job(id).count(3).with(|job| job.namespace = name.into());
            peer.call(calls::RegisterJob::new(job.build().into())).await.unwrap();
        }
    }
    until(async || server.store().snapshot().sizes().allocs, 27).await;

    check(&peer, 27, calls::ListAllocs::new, |reply| reply.set.0).await;
    check(&peer, 9, calls::ListEvals::new, |reply| reply).await;
    check(&peer, 9, calls::ListDeployments::new, |reply| reply).await;
    check(&peer, 9, calls::ListJobs::new, |reply| reply).await;
    check(&peer, 7, calls::ListNodes::new, |reply| reply).await;
}

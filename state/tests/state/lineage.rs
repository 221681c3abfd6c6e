//! Which nodes a cluster takes for its own.

use drover_model::{ClusterId, Lineage, Membership, RequestId, Secret, testing};
use drover_state::State;
use drover_state::command::{NameCluster, RestorePiece};

use crate::tables::Tables;

fn named(id: u128) -> Tables {
    let mut tables = Tables::new();
    tables.apply(NameCluster::new(ClusterId::from_u128(id))).unwrap();
    tables
}

fn restore(tables: &mut Tables, id: u128, snapshot: &[u8]) {
    for piece in RestorePiece::of(RequestId::from_u128(id), snapshot) {
        tables.apply(piece).unwrap();
    }
}

/// For a node that has been through `history`. The tables know the nodes 1 and 2.
fn admits(tables: &Tables, node: u32, history: &[Option<Lineage>]) -> bool {
    let mut membership = Membership::default();
    history.iter().for_each(|&lineage| membership.enter(lineage));
    let reread = State::read_snapshot(&tables.snapshot()[..]).unwrap();
    reread.admits(testing::node(node).id, &Secret::new("secret"), &membership)
}

#[test]
fn a_restore_brings_the_snapshots_nodes_and_keeps_the_servers_own() {
    let (old, mut new) = (named(1), named(2));
    let [first, second, third] = [&old, &new, &named(3)].map(|tables| tables.state().lineage());
    assert!(admits(&old, 9, &[first]) && !admits(&new, 9, &[first]) && !admits(&new, 1, &[first]));

    restore(&mut new, 7, &old.snapshot());
    let restored = new.state().lineage();
    assert_eq!(restored.unwrap().cluster, first.unwrap().cluster);
    assert!(admits(&new, 9, &[first]) && admits(&new, 9, &[second]) && !admits(&new, 9, &[third]));
    assert!(!admits(&old, 1, &[first, restored]), "the old servers have come back");
}

#[test]
fn without_an_id_on_either_side_a_node_is_known_by_its_secret() {
    let (unnamed, mut new) = (Tables::new(), named(2));
    assert!(admits(&new, 1, &[]) && !admits(&new, 9, &[]));
    restore(&mut new, 7, &unnamed.snapshot());
    let upgraded = named(1).state().lineage();
    assert!(admits(&new, 1, &[upgraded]) && !admits(&new, 9, &[upgraded]));
}

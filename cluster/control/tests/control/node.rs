//! What a node decides.

use std::sync::Arc;
use std::time::Duration;

use drover_control::Now;
use drover_control::node::*;
use drover_model::job::Disconnect;
use drover_model::{
    AllocId, Allocation, ClientStatus, ClusterId, DesiredStatus, Index, Lineage, Membership,
    Period, RequestId, testing,
};

const TTL: Period = Period::from_secs(10);

fn lineage(cluster: u128, epoch: u128) -> Option<Lineage> {
    Some(Lineage { cluster: ClusterId::from_u128(cluster), epoch: RequestId::from_u128(epoch) })
}

fn alloc(id: u128, status: ClientStatus) -> Arc<Allocation> {
    let mut alloc = testing::service_job("web").alloc(AllocId::from_u128(id));
    alloc.status = status;
    Arc::new(alloc)
}

fn fenced(id: u128) -> Arc<Allocation> {
    let mut disconnect = Disconnect::default();
    disconnect.stop_on_client_after = Some(Period::from_secs(3));
    let job =
        testing::service_job("web").group(|group| group.disconnect = Some(disconnect.clone()));
    Arc::new(job.alloc(AllocId::from_u128(id)))
}

fn running(alloc: &Arc<Allocation>) -> Held {
    let status = ClientStatus::Running;
    Held { alloc: Arc::clone(alloc), status, is_interrupted: false, has_deadline: false }
}

struct TestNode {
    machine: NodeMachine,
    now: Now,
    held: Vec<Held>,
}

impl TestNode {
    /// One that has seen index 100 of cluster 1, and is registering.
    fn with(held: Vec<Held>) -> Self {
        let now = Now::read();
        let membership =
            Membership { lineage: lineage(1, 0), index: Index(100), ..Membership::default() };
        let mut node = Self { machine: NodeMachine::new(Some(membership), vec![], now), now, held };
        node.tell(Event::Wake);
        node
    }

    fn tell(&mut self, event: Event) -> Vec<Action> {
        self.machine.handle(event, self.now, &self.held, &mut rand::rng())
    }

    fn wake(&mut self) -> Vec<Action> {
        self.now.instant = self.machine.next_wake().unwrap();
        self.tell(Event::Wake)
    }

    fn lease(&mut self, lineage: Option<Lineage>) -> Vec<Action> {
        self.tell(Event::Leased(Lease { ttl: TTL, grace: Period::from_secs(4), lineage }))
    }

    fn answer(
        &mut self,
        lineage: Option<Lineage>,
        index: u64,
        all: &[&Arc<Allocation>],
    ) -> Vec<Action> {
        let changed = all.iter().copied().cloned().collect();
        let all = all.iter().map(|alloc| alloc.id).collect();
        self.tell(Event::Answered(Answer { index: Index(index), lineage, all, changed }))
    }
}

fn removes(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Remove(_) | Action::Discard(_)))
}

#[test]
fn work_is_kept_from_another_cluster_and_given_up_only_after_a_restore() {
    let web = alloc(1, ClientStatus::Running);
    let mut node = TestNode::with(vec![running(&web)]);
    assert_eq!(node.tell(Event::Refused(Refusal::OtherCluster)), [Action::Foreign]);
    assert!(matches!(&node.wake()[..], [Action::Register(Some(_))]));
    assert_eq!(node.lease(None), [Action::Foreign]);
    assert!(!removes(&node.answer(lineage(2, 0), 500, &[])));
    assert!(!removes(&node.answer(lineage(1, 0), 500, &[])));

    node.wake();
    assert!(
        node.lease(lineage(1, 7)).contains(&Action::Ask { known: Index(0), mode: AskMode::Leader })
    );
    assert!(node.answer(lineage(1, 7), 20, &[]).contains(&Action::Remove(web.id)));
}

#[test]
fn a_server_that_has_missed_the_restore_gives_no_orders() {
    let web = alloc(1, ClientStatus::Running);
    let mut node = TestNode::with(vec![running(&web)]);
    node.lease(lineage(1, 7));
    node.answer(lineage(1, 7), 20, &[&web]);
    let actions = node.answer(lineage(1, 0), 500, &[]);
    let [Action::Register(Some(membership))] = &actions[..] else { panic!("{actions:?}") };
    assert_eq!(membership.former, Vec::from_iter(lineage(1, 0)));
}

#[test]
fn servers_that_have_lost_writes_remove_nothing_until_they_are_past_them() {
    let (web, new) = (alloc(1, ClientStatus::Running), alloc(2, ClientStatus::Pending));
    let mut node = TestNode::with(vec![running(&web)]);
    node.lease(lineage(1, 0));
    let actions = node.answer(lineage(1, 0), 40, &[&new]);
    assert!(actions.contains(&Action::Behind { index: Index(40), seen: Index(100) }));
    assert!(actions.contains(&Action::Start(Arc::clone(&new), None)) && !removes(&actions));
    assert!(node.answer(lineage(1, 0), 101, &[&new]).contains(&Action::Remove(web.id)));
}

#[test]
fn an_answer_that_goes_back_is_checked_with_the_leader() {
    let web = alloc(1, ClientStatus::Running);
    let mut node = TestNode::with(vec![running(&web)]);
    node.lease(lineage(1, 0));
    node.answer(lineage(1, 0), 100, &[&web]);
    let ask = |known| [Action::Ask { known: Index(known), mode: AskMode::Leader }];
    assert_eq!(node.answer(lineage(1, 0), 90, &[]), ask(100));
    assert_eq!(node.answer(lineage(1, 0), 90, &[]), ask(0));
}

#[test]
fn only_an_idle_or_released_node_joins_any_cluster() {
    let mut node = TestNode::with(vec![]);
    node.tell(Event::Refused(Refusal::Failed));
    assert_eq!(node.wake(), [Action::Register(None)]);

    let web = alloc(1, ClientStatus::Running);
    let mut node = TestNode::with(vec![running(&web)]);
    node.tell(Event::Refused(Refusal::OtherCluster));
    node.tell(Event::Released);
    assert_eq!(node.wake(), [Action::Register(None)]);
    assert!(node.lease(lineage(2, 0)).contains(&Action::Registered { has_moved: true }));
    assert!(node.answer(lineage(2, 0), 5, &[]).contains(&Action::Remove(web.id)));
    assert!(matches!(&node.tell(Event::Described)[..], [Action::Register(Some(_))]));
}

#[test]
fn what_a_restore_calls_running_is_reported_and_not_run_again() {
    let [stopped, forgotten, done] = [1, 2, 3].map(|id| alloc(id, ClientStatus::Running));
    let mut held = running(&stopped);
    Arc::make_mut(&mut held.alloc).desired = DesiredStatus::Stop;
    held.is_interrupted = true;
    let mut node = TestNode::with(vec![held]);
    node.machine.collected(done.id, ClientStatus::Complete);
    node.lease(lineage(1, 7));
    let actions = node.answer(lineage(1, 7), 20, &[&stopped, &forgotten, &done]);
    assert!(actions.contains(&Action::GiveUp(stopped.id)));
    let gone = actions.iter().filter_map(|action| match action {
        Action::ReportGone(report) => Some((report.id, report.status)),
        Action::Start(..) => panic!("{actions:?}"),
        _ => None,
    });
    let expected = [(forgotten.id, ClientStatus::Lost), (done.id, ClientStatus::Complete)];
    assert_eq!(gone.collect::<Vec<_>>(), expected);
}

#[test]
fn a_deadline_counts_from_the_sending_and_only_the_own_cluster_extends_it() {
    let web = fenced(1);
    let mut node = TestNode::with(vec![Held { has_deadline: true, ..running(&web) }]);
    let sent = node.now.instant;
    node.now.instant += Duration::from_secs(5);
    let (stop, kill) = (sent + Duration::from_secs(13), sent + Duration::from_secs(15));
    let extended = Action::SetDeadline(web.id, Some(Deadline { stop, kill }));
    assert!(node.lease(lineage(1, 0)).contains(&extended));
    assert_eq!(node.wake(), [Action::Heartbeat]);
    assert!(matches!(&node.lease(lineage(2, 0))[..], [Action::Register(Some(_))]));
}

#[test]
fn a_restart_extends_no_deadline() {
    let (now, old, new) = (Now::read(), fenced(1), fenced(2));
    let held = [running(&old), Held { has_deadline: true, ..running(&new) }];
    let actions =
        NodeMachine::new(None, vec![], now).handle(Event::Wake, now, &held, &mut rand::rng());
    assert!(
        matches!(actions[..], [Action::SetDeadline(id, _), Action::Register(_)] if id == old.id)
    );
}

#[test]
fn servers_that_have_lost_an_allocation_do_not_extend_its_deadline() {
    let mut node = TestNode::with(vec![Held { has_deadline: true, ..running(&fenced(1)) }]);
    node.lease(lineage(1, 0));
    node.answer(lineage(1, 0), 40, &[]);
    assert_eq!(node.wake(), [Action::Heartbeat]);
    assert_eq!(node.lease(lineage(1, 0)), []);
}

#[test]
fn what_a_restore_lists_again_after_its_removal_does_not_start_again() {
    let [stopping, done] = [1, 2].map(|id| alloc(id, ClientStatus::Pending));
    let ended = Held { status: ClientStatus::Complete, ..running(&done) };
    let mut node = TestNode::with(vec![running(&stopping), ended]);
    node.lease(lineage(1, 0));
    assert!(removes(&node.answer(lineage(1, 0), 101, &[])));
    node.held.clear();
    node.tell(Event::Described);
    node.lease(lineage(1, 7));
    let actions = node.answer(lineage(1, 7), 20, &[&stopping, &done]);
    assert!(matches!(
        &actions[1..3],
        [Action::ReportGone(first), Action::ReportGone(second)]
            if (first.status, second.status) == (ClientStatus::Lost, ClientStatus::Complete)
    ));
}

#[test]
fn a_new_allocation_waits_for_a_lease_that_lets_it_run() {
    let web = fenced(1);
    let mut node = TestNode::with(vec![]);
    node.lease(lineage(1, 0));
    node.now.instant += Duration::from_secs(60);
    node.tell(Event::Wake);
    node.tell(Event::Refused(Refusal::Failed));

    // Started now it would be stopped at once, and so would each replacement.
    assert_eq!(node.answer(lineage(1, 0), 101, &[&web]), [Action::Heartbeat]);

    node.lease(lineage(1, 0));
    let actions = node.answer(lineage(1, 0), 101, &[&web]);
    let now = node.now.instant;
    assert!(actions.iter().any(|it| matches!(it, Action::Start(_, Some(due)) if due.stop > now)));
}

//! Which changes are events, and what they are called.

use drover_model::{
    Allocation, Change, Delta, Deployment, JobRecord, JobStatus, Managed, Node, tables,
};
use drover_rpc::calls::{Event, Subject};

/// Garbage collection makes no event, and neither does a change in a job's summary.
pub(super) fn event(change: &Change) -> Option<Event> {
    Some(match change {
        Change::Job(delta) => {
            let mut event = Event::new(of_job(delta)?, Subject::Job(delta.latest().clone()));
            event.is_purge = delta.after().is_none();
            event
        }
        Change::Alloc(delta) => Event::new(of_alloc(delta), Subject::Alloc(delta.after()?.clone())),
        Change::Eval(delta) => {
            Event::new("EvaluationUpdated", Subject::Eval(delta.after()?.clone()))
        }
        Change::Deployment(delta) => {
            Event::new(of_deployment(delta), Subject::Deployment(delta.after()?.clone()))
        }
        Change::Node(delta) => Event::new(of_node(delta), Subject::Node(delta.latest().clone())),
        Change::Service(delta) => Event::new(
            delta.after().map_or("ServiceDeregistration", |_| "ServiceRegistration"),
            Subject::Service(delta.latest().clone()),
        ),
        Change::Policy(delta) => Event::new(
            delta.after().map_or("ACLPolicyDeleted", |_| "ACLPolicyUpserted"),
            Subject::Policy(delta.latest().clone()),
        ),
        Change::Role(delta) => Event::new(
            delta.after().map_or("ACLRoleDeleted", |_| "ACLRoleUpserted"),
            Subject::Role(delta.latest().clone()),
        ),
        Change::Token(delta) => Event::new(
            delta.after().map_or("ACLTokenDeleted", |_| "ACLTokenUpserted"),
            Subject::Token(delta.latest().clone()),
        ),
        other => return of_managed(other),
    })
}

macro_rules! managed_events {
    ($($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*) => {
        /// The topics of the managed tables' events.
        pub(crate) const MANAGED_TOPICS: &[Option<&str>] = &[$(<$record>::EVENT_TOPIC),*];

        fn of_managed(change: &Change) -> Option<Event> {
            $(if let Change::$variant(delta) = change {
                let verb = delta.after().map_or("Deleted", |_| "Upserted");
                let kind = format!("{}{verb}", <$record>::EVENT_TOPIC?);
                return Some(Event::new(kind, Subject::$variant(delta.latest().clone())));
            })*
            None
        }
    };
}

tables!(managed => managed_events);

fn of_job(delta: &Delta<JobRecord>) -> Option<&'static str> {
    match delta {
        Delta::Changed { before, after }
            if before.current.spec.index == after.current.spec.index =>
        {
            // Nomad has no type for these, and names them after the write that usually makes them.
            match after.status {
                status if status == before.status => (before.current.stable
                    != after.current.stable)
                    .then_some("DeploymentStatusUpdate"),
                JobStatus::Running => Some("PlanResult"),
                _ => Some("AllocationUpdated"),
            }
        }
        _ if delta.after().is_none_or(|after| after.job().stop) => Some("JobDeregistered"),
        _ => Some("JobRegistered"),
    }
}

fn of_alloc(delta: &Delta<Allocation>) -> &'static str {
    match delta {
        Delta::Added(_) => "PlanResult",
        Delta::Changed { before, after } if before.desired_index != after.desired_index => {
            "AllocationUpdateDesiredStatus"
        }
        _ => "AllocationUpdated",
    }
}

fn of_deployment(delta: &Delta<Deployment>) -> &'static str {
    let Delta::Changed { before, after } = delta else { return "PlanResult" };
    let groups = || before.groups.iter().zip(&after.groups);
    if groups().any(|(was, is)| was.promoted != is.promoted) {
        "DeploymentPromotion"
    } else if before.status == after.status
        && groups().any(|(was, is)| (was.healthy, was.unhealthy) != (is.healthy, is.unhealthy))
    {
        "DeploymentAllocHealth"
    } else {
        "DeploymentStatusUpdate"
    }
}

fn of_node(delta: &Delta<Node>) -> &'static str {
    match delta {
        Delta::Removed(_) => "NodeDeregistration",
        Delta::Changed { before, after } if before.drain != after.drain => "NodeDrain",
        Delta::Changed { before, after } if before.eligibility != after.eligibility => {
            "NodeEligibility"
        }
        Delta::Changed { before, after } if before.status != after.status => "NodeStreamEvent",
        _ => "NodeRegistration",
    }
}

//! What the leader decides. Each term's controllers start from the state alone.

mod agenda;
mod autopilot;
mod builder;
mod collector;
mod controller;
mod deployments;
mod drains;
mod heartbeats;
mod local;
mod locks;
mod periodic;
mod planner;
mod queue;
mod schedule;
mod term;
mod time;
mod timekeeper;
mod timers;

pub use agenda::{Agenda, AnyAgenda, ProposalId};
pub use autopilot::{Autopilot, AutopilotConfig, KnownServer, Liveness, Membership};
pub use builder::{LeaderBuilder, common_controllers};
pub use collector::{Collector, Retention, Sweep};
pub use controller::{
    Context, Controller, MembershipChange, Outcome, Proposal, ProposalError, Step,
};
pub use deployments::Deployments;
pub use drains::Drains;
pub use heartbeats::{BeingMarkedDown, HeartbeatConfig, Heartbeats};
pub use local::{HeartbeatError, LocalLeader};
pub use locks::Locks;
pub use periodic::Periodic;
pub use planner::{PlanMeter, Planner, QueueDepths};
pub use schedule::{Schedule, ScheduleLint};
pub use term::{Leader, Ticket};
pub use time::{LeaderClock, Time};
pub use timekeeper::Timekeeper;

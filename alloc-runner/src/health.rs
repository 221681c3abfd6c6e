//! Whether an allocation has turned healthy for its deployment.

use drover_model::job::{Group, HealthCheck, LifecycleHook, OnUpdate};
use drover_model::{Allocation, CheckStatus, Period, TaskPhase, TaskState, Timestamp};

/// Tracks the health of one allocation from its start, until it is healthy or unhealthy.
#[derive(Clone, Debug)]
pub(crate) struct Trial {
    counts_checks: bool,
    min_healthy_time: Period,
    healthy_deadline: Period,
    began: Timestamp,
    sound_since: Option<Timestamp>,
    /// When each running task had started, at the last observation.
    starts: Vec<Option<Timestamp>>,
}

/// What one check shows, and what the deployment asks of it.
#[derive(Clone, Debug)]
pub(crate) struct CheckReading {
    /// The check's name.
    pub name: String,
    /// What it shows.
    pub status: CheckStatus,
    /// What it must show.
    pub on_update: OnUpdate,
}

/// Where a trial stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HealthStatus {
    /// The allocation has been sound for `min_healthy_time`.
    Healthy,
    /// It never will be, for this reason.
    Unhealthy(String),
    /// Ask again at this time, or when a task or a check changes.
    Undecided(Timestamp),
}

impl Trial {
    /// The trial that `alloc` faces: by its `update` block in a deployment, and by its `migrate`
    /// block if it replaces another outside one. `None` if there is none, or an operator judges.
    pub(crate) fn begin(alloc: &Allocation, now: Timestamp) -> Option<Self> {
        let group = alloc.group();
        let (kind, min_healthy_time, healthy_deadline) = if alloc.deployment_id.is_some() {
            let rules = group.update.as_ref()?;
            (rules.health_check, rules.min_healthy_time, rules.healthy_deadline)
        } else {
            let rules = alloc.history().previous.and(group.migrate.as_ref())?;
            (rules.health_check, rules.min_healthy_time, rules.healthy_deadline)
        };
        (kind != HealthCheck::Manual).then_some(Self {
            counts_checks: kind == HealthCheck::Checks,
            min_healthy_time,
            healthy_deadline,
            began: now,
            sound_since: None,
            starts: Vec::new(),
        })
    }

    /// Whether checks matter to it.
    pub(crate) fn counts_checks(&self) -> bool {
        self.counts_checks
    }

    /// Takes in how things stand at `now`.
    pub(crate) fn observe(
        &mut self,
        group: &Group,
        tasks: &[TaskState],
        checks: &[CheckReading],
        now: Timestamp,
    ) -> HealthStatus {
        let mut obstacle = None;
        let mut starts = Vec::new();
        for state in tasks {
            let lifecycle = group.task(&state.name).and_then(|task| task.lifecycle.as_ref());
            if lifecycle.is_some_and(|cycle| cycle.hook == LifecycleHook::Poststop) {
                continue;
            }
            let may_end = lifecycle.is_some_and(|cycle| !cycle.sidecar);
            let name = &state.name;
            match state.phase {
                _ if state.failed => {
                    return HealthStatus::Unhealthy(format!("Task {name:?} failed"));
                }
                TaskPhase::Dead if may_end => {}
                TaskPhase::Dead => {
                    return HealthStatus::Unhealthy(format!("Task {name:?} has ended"));
                }
                TaskPhase::Running => starts.push(state.started_at),
                _ => obstacle = Some(format!("task {name:?} is not running")),
            }
        }
        let failing = checks.iter().find(|check| self.counts_checks && !check.suffices());
        let obstacle = obstacle
            .or_else(|| failing.map(|check| format!("check {:?} is not passing", check.name)));
        // A restart between two observations shows only in the time of the start.
        // That is by the wall clock, so it is compared with nothing but itself.
        let has_started = starts.iter().any(|start| !self.starts.contains(start));
        let since = self.sound_since.filter(|_| !has_started).unwrap_or(now);
        self.sound_since = obstacle.is_none().then_some(since);
        self.starts = starts;

        let deadline = self.began + self.healthy_deadline;
        match self.sound_since.map(|since| since + self.min_healthy_time) {
            Some(due) if due <= now => HealthStatus::Healthy,
            due if now < deadline => HealthStatus::Undecided(due.unwrap_or(deadline).min(deadline)),
            _ => HealthStatus::Unhealthy(format!(
                "Not healthy for the min_healthy_time of {} by the healthy_deadline of {}{}",
                self.min_healthy_time,
                self.healthy_deadline,
                obstacle.map(|obstacle| format!(": {obstacle}")).unwrap_or_default(),
            )),
        }
    }
}

impl CheckReading {
    fn suffices(&self) -> bool {
        matches!(
            (self.status, self.on_update),
            (CheckStatus::Passing, _)
                | (CheckStatus::Warning, OnUpdate::IgnoreWarnings)
                | (_, OnUpdate::Ignore)
        )
    }
}

#[cfg(test)]
mod tests {
    use drover_model::{AllocId, DeploymentId, testing};

    use super::*;

    #[test]
    fn the_date_of_a_start_does_not_count_but_a_new_start_does() {
        let at = |seconds| Timestamp::default() + Period::from_secs(seconds);
        let job = testing::service_job("job")
            .group(|group| group.update.as_mut().unwrap().min_healthy_time = Period::from_secs(10));
        let mut alloc = job.alloc(AllocId::from_u128(1));
        alloc.deployment_id = Some(DeploymentId::from_u128(1));
        let mut trial = Trial::begin(&alloc, at(0)).unwrap();
        let mut observe = |started, now| {
            let mut task = TaskState::new("main");
            task.phase = TaskPhase::Running;
            task.started_at = Some(at(started));
            trial.observe(alloc.group(), &[task], &[], at(now))
        };
        assert_eq!(observe(3600, 1), HealthStatus::Undecided(at(11)));
        assert_eq!(observe(2, 5), HealthStatus::Undecided(at(15)));
        assert_eq!(observe(2, 15), HealthStatus::Healthy);
    }

    #[test]
    fn a_failing_check_starts_the_wait_again_and_is_named_at_the_deadline() {
        let at = |seconds| Timestamp::default() + Period::from_secs(seconds);
        let job = testing::service_job("job")
            .group(|group| group.update.as_mut().unwrap().min_healthy_time = Period::from_secs(10));
        let mut alloc = job.alloc(AllocId::from_u128(1));
        alloc.deployment_id = Some(DeploymentId::from_u128(1));
        let mut task = TaskState::new("main");
        task.phase = TaskPhase::Running;
        task.started_at = Some(at(0));
        let mut trial = Trial::begin(&alloc, at(0)).unwrap();
        let mut observe = |status, now| {
            let check =
                CheckReading { name: "up".into(), status, on_update: OnUpdate::RequireHealthy };
            trial.observe(alloc.group(), &[task.clone()], &[check], at(now))
        };
        assert_eq!(observe(CheckStatus::Passing, 1), HealthStatus::Undecided(at(11)));
        assert_eq!(observe(CheckStatus::Critical, 5), HealthStatus::Undecided(at(300)));
        assert_eq!(observe(CheckStatus::Passing, 7), HealthStatus::Undecided(at(17)));
        assert_eq!(observe(CheckStatus::Passing, 17), HealthStatus::Healthy);
        let late = observe(CheckStatus::Critical, 300);
        assert!(matches!(late, HealthStatus::Unhealthy(why) if why.contains("check \"up\"")));
    }
}

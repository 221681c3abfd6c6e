//! Each job has a state for each of its dependencies, and none waits that is decided.

use super::indexes::agrees;
use super::{Checked, Inconsistency};
use crate::State;
use crate::dependencies::Judge;
use crate::tables::Dependents;

pub(super) fn check(state: &State) -> Checked {
    let mut index = Dependents::default();
    let mut judge = Judge::default();
    for record in state.jobs(..) {
        index.follow(None, Some(record));
        let job = record.job();
        let fault = |problem: String| Err(Inconsistency::Dependency { job: job.key(), problem });
        if job.stop || job.is_template() {
            continue;
        }
        let stored = record.dependencies.iter().map(|it| (it.group.as_str(), &it.dependency));
        if !stored.eq(job.all_dependencies()) {
            return fault("has states for other dependencies than its own".into());
        } else if let Some((_, new)) = judge.news(state, record).first() {
            return fault(format!("still waits for {new}, which is {}", new.phase));
        }
        let mut waiting = record.dependencies.iter().filter(|it| it.is_waiting());
        if let Some(it) = waiting.find(|it| it.dependency.timeout.is_some() && it.timer.is_none()) {
            return fault(format!("waits for {it} with no timer"));
        }
    }
    agrees(index == state.dependents, "dependents by job", "its pairs")
}

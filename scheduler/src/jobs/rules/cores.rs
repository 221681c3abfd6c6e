//! Whole cores, which a task has to itself.

use drover_model::Shortfall;

use crate::{Ask, Assigner, Assignment, Candidate, Key, Rejection};

pub(super) struct Cores;

impl Assigner for Cores {
    fn assign(
        &self,
        candidate: &Candidate<'_>,
        picks: &mut Assignment<'_>,
    ) -> Result<(), Rejection> {
        if candidate.ask().cores() == 0 {
            return Ok(());
        }
        let mut free = candidate.free_cores();
        for task in &candidate.ask().group().tasks {
            for _ in 0..task.resources.cores {
                if !free.any(|core| picks.take_core(task, core)) {
                    return Err(Rejection::exhausted("cores"));
                }
            }
        }
        Ok(())
    }

    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let wanted = candidate.ask().cores() as usize;
        if wanted > 0 && candidate.free_cores().take(wanted).count() < wanted {
            return Err(Rejection::exhausted("cores"));
        }
        Ok(())
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add(ask.cores());
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        let wanted = u64::from(candidate.ask().cores());
        // A core that nobody has to itself is of no use if its time is given out.
        let time = candidate.free().cpu_mhz.saturating_sub(candidate.ask().demand().cpu_mhz);
        let free = (time / candidate.core_mhz().max(1)).min(candidate.free_cores().count() as u64);
        Vec::from_iter((free < wanted).then(|| Shortfall::amount("cores", "", wanted, free)))
    }
}

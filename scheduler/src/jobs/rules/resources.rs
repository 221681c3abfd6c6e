//! Processor time, memory and disk.

use drover_model::{Dimension, Shortfall};

use crate::{Ask, Candidate, Filter, Key, Rejection};

pub(super) struct Resources;

impl Filter for Resources {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        match candidate.lacks() {
            Some(dimension) => Err(Rejection::exhausted(dimension.as_str())),
            None => Ok(()),
        }
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add((ask.demand(), ask.cores()));
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        let wanted = candidate.ask().demand();
        let free = candidate.free();
        let amounts = [
            (Dimension::Cpu, wanted.cpu_mhz, free.cpu_mhz),
            (Dimension::Memory, wanted.memory_mb, free.memory_mb),
            (Dimension::Disk, wanted.disk_mb, free.disk_mb),
        ];
        amounts
            .into_iter()
            .filter(|(_, wanted, free)| wanted > free)
            .map(|(dimension, wanted, free)| Shortfall::of(dimension, wanted, free))
            .collect()
    }
}

//! Processor time, whole cores, memory and disk.

use drover_model::{Dimension, Shortfall};

use crate::{Ask, Candidate, Filter, Key, Rejection};

pub(super) struct Resources;

impl Filter for Resources {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let cores = candidate.ask().cores() as usize;
        if cores > 0 && candidate.free_cores().take(cores).count() < cores {
            return Err(Rejection::exhausted("cores"));
        }
        match candidate.free().short_of(candidate.demand()) {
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
        let (wanted, free) = (candidate.ask().demand(), candidate.free());
        let amounts = [
            (Dimension::Cpu, wanted.cpu_mhz, free.cpu_mhz),
            (Dimension::Memory, wanted.memory_mb, free.memory_mb),
            (Dimension::Disk, wanted.disk_mb, free.disk_mb),
        ];
        let mut short: Vec<_> = amounts
            .into_iter()
            .filter(|(_, wanted, free)| wanted > free)
            .map(|(dimension, wanted, free)| Shortfall::of(dimension, wanted, free))
            .collect();
        let cores = u64::from(candidate.ask().cores());
        if cores > 0 {
            // A core that nobody has to itself is of no use if its time is given out.
            let by_time = free.cpu_mhz.saturating_sub(wanted.cpu_mhz) / candidate.core_mhz().max(1);
            let free = by_time.min(candidate.free_cores().count() as u64);
            short.extend((free < cores).then(|| Shortfall::amount("cores", "", cores, free)));
        }
        short
    }
}

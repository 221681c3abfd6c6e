//! What is done to the cluster, and undone again. Up to two faults overlap.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::lab::{AGENTS, Lab, SERVERS, command, ip, within};
use crate::operator::{self, Rewind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Kind {
    Kill,
    KillLeader,
    KillAllServers,
    Freeze,
    /// Packets to and from all other agents vanish. Users still reach it.
    Partition,
    PartitionLeader,
    /// It can send, and hears nothing.
    Deafen,
    /// It loses one other agent, and both still reach the rest.
    CutLink,
    RestartConsul,
    FillDisk,
    /// All agents are killed, and start again in any order.
    KillAll,
    /// Its wall clock is set off by up to 25 minutes, and back. Certificates allow an hour.
    StepClock,
    StepLeadersClock,
    HeavyReaders,
    Drain,
    /// The servers go back to a snapshot of some seconds ago.
    Restore,
    /// The servers lose all their data, and get such a snapshot.
    Rebuild,
}

use Kind::*;

const KINDS: &[Kind] = &[
    Kill,
    Kill,
    Kill,
    KillLeader,
    KillAllServers,
    Freeze,
    Freeze,
    Partition,
    PartitionLeader,
    Deafen,
    CutLink,
    RestartConsul,
    FillDisk,
    KillAll,
    StepClock,
    StepLeadersClock,
    HeavyReaders,
    Drain,
    Drain,
    Restore,
    Rebuild,
];

struct Fault {
    kind: Kind,
    agent: usize,
    /// The other end of a link that is cut.
    other: usize,
    ends: Instant,
    /// For its own choices, so that they do not depend on the order in which faults end.
    rng: StdRng,
    readers: Vec<JoinHandle<()>>,
}

impl Fault {
    fn rules(&self) -> Vec<String> {
        let all = format!("{}-{}", ip(0), ip(AGENTS.len() - 1));
        let incoming = format!("INPUT -i eth0 -m iprange --src-range {all}");
        let outgoing = format!("OUTPUT -o eth0 -m iprange --dst-range {all}");
        match self.kind {
            Partition | PartitionLeader => vec![incoming, outgoing],
            Deafen => vec![incoming],
            CutLink => vec![
                format!("INPUT -s {}", ip(self.other)),
                format!("OUTPUT -d {}", ip(self.other)),
            ],
            _ => Vec::new(),
        }
    }

    fn filter(&self, verb: &str) -> Result<()> {
        self.rules().iter().try_for_each(|rule| {
            command(&within(self.agent, &format!("iptables -w {verb} {rule} -j DROP")))
        })
    }

    fn signal(&self, lab: &mut Lab, name: &str) -> Result<()> {
        // One that ends just now still takes a signal, since nobody else waits for it.
        lab.process_id(self.agent)
            .map_or(Ok(()), |process| command(&format!("kill -{name} {process}")))
    }

    fn begin(&mut self, lab: &mut Lab, rewinds: &mut Vec<Rewind>) -> Result<()> {
        match self.kind {
            Kill | KillLeader => lab.kill(self.agent),
            KillAllServers => SERVERS.for_each(|server| lab.kill(server)),
            Freeze => self.signal(lab, "STOP")?,
            RestartConsul => lab.kill_consul(),
            FillDisk => {
                let mut filler = File::create(lab.disk(self.agent).join("filler"))?;
                let block = vec![0; 1 << 20];
                while filler.write_all(&block).is_ok() {}
            }
            KillAll => (0..AGENTS.len()).for_each(|agent| lab.kill(agent)),
            StepClock | StepLeadersClock => {
                lab.set_clock(self.agent, self.rng.random_range(-1500..=1500))?
            }
            HeavyReaders => self.readers = operator::read_heavily(self.agent, self.ends),
            Drain => {
                // Half of them cut off what has not moved in time.
                let deadline =
                    if self.rng.random() { self.rng.random_range(1..1000) } else { 600_000 };
                let _may_go_unanswered =
                    operator::drain(self.agent, Duration::from_millis(deadline));
            }
            Restore | Rebuild => {
                rewinds.push(operator::rewind(lab, self.kind == Rebuild, &mut self.rng)?)
            }
            _ => {}
        }
        self.filter("-A")
    }

    fn end(mut self, lab: &mut Lab) -> Result<()> {
        match self.kind {
            KillAllServers => SERVERS.into_iter().try_for_each(|server| lab.revive(server))?,
            KillAll => lab.start_in_any_order(0..AGENTS.len(), &mut self.rng)?,
            StepClock | StepLeadersClock => lab.set_clock(self.agent, 0)?,
            HeavyReaders => self.readers.drain(..).try_for_each(await_reader)?,
            Drain => drop(operator::end_drains(self.other)),
            Freeze => self.signal(lab, "CONT")?,
            RestartConsul => lab.start_consul()?,
            FillDisk => std::fs::remove_file(lab.disk(self.agent).join("filler"))?,
            _ => {}
        }
        self.filter("-D").and_then(|()| lab.revive(self.agent))
    }
}

fn await_reader(reader: JoinHandle<()>) -> Result<()> {
    reader.join().map_err(|_| anyhow!("a reader has panicked"))
}

fn pause_until(time: Instant) {
    std::thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// Inflicts `count` faults of any kind, or of `only` some. Returns the restores among them.
pub(crate) fn inflict(lab: &mut Lab, seed: u64, count: u32, only: &[Kind]) -> Result<Vec<Rewind>> {
    let kinds = if only.is_empty() { KINDS } else { only };
    let mut rewinds = Vec::new();
    let mut rng = StdRng::seed_from_u64(seed);
    let mut under_way = Vec::<Fault>::new();
    let mut counts = BTreeMap::<Kind, u32>::new();
    let mut diary = File::create(lab.log_file("faults"))?;
    let mut note = |what: &str, fault: &Fault| {
        let second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() % 86_400.0;
        let hour = second as u32 / 3600;
        let minute = second as u32 / 60 % 60;
        writeln!(
            diary,
            "{hour:02}:{minute:02}:{:06.3} {what} {:?} {} ({})",
            second % 60.0,
            fault.kind,
            AGENTS[fault.agent],
            AGENTS[fault.other]
        )
    };
    for number in 1..=count + 1 {
        let kind = *kinds.choose(&mut rng).unwrap_or(&Kill);
        let agent = rng.random_range(0..AGENTS.len());
        let step = rng.random_range(1..AGENTS.len());
        // Most are over before a node counts as lost, and some are not.
        let length = if rng.random_ratio(1, 5) {
            rng.random_range(4000..8000)
        } else {
            rng.random_range(50..2500)
        };
        let gap = rng.random_range(0..2000);
        let next = Instant::now() + Duration::from_millis(gap);
        // An operator restores a cluster that is whole.
        let is_alone = matches!(kind, Restore | Rebuild) || number > count;
        let is_in_the_way = |fault: &Fault| fault.ends <= next || fault.kind == kind || is_alone;
        under_way.sort_by_key(|fault| std::cmp::Reverse(fault.ends));
        while under_way.len() == 2 || under_way.iter().any(is_in_the_way) {
            let Some(fault) = under_way.pop() else { break };
            pause_until(fault.ends);
            note("ends", &fault).map_err(Into::into).and_then(|()| fault.end(lab))?;
        }
        if number > count {
            break;
        }
        pause_until(next);
        let agent = match kind {
            KillLeader | PartitionLeader | StepLeadersClock | HeavyReaders => {
                lab.leader().unwrap_or(agent)
            }
            Drain => SERVERS.end + agent % (AGENTS.len() - SERVERS.end),
            _ => agent,
        };
        let mut fault = Fault {
            kind,
            agent,
            other: (agent + step) % AGENTS.len(),
            ends: Instant::now() + Duration::from_millis(length),
            rng: StdRng::seed_from_u64(rng.random()),
            readers: Vec::new(),
        };
        note("begins", &fault).map_err(Into::into).and_then(|()| fault.begin(lab, &mut rewinds))?;
        under_way.push(fault);
        *counts.entry(kind).or_default() += 1;
        if number % 50 == 0 {
            println!("{number} of {count} faults");
        }
    }
    println!("{count} faults: {counts:?}");
    Ok(rewinds)
}

//! The `job_affinity` and `job_anti_affinity` blocks.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::job::{Group, JobAffinity};
use drover_model::{Capacity, Job, JobId};

use crate::{
    Ask, Candidate, Census, Filter, Key, Quota, Rejection, Resident, Scorer, SetRule, Tally,
};

/// The score for a weight of 100. That outweighs packing and keeping a group's copies apart
/// together, and half of it outweighs packing.
const FULL_WEIGHT: f32 = 2.5;

/// How many of the jobs that may be in the way are named.
const NAMED_JOBS: usize = 3;

/// As a filter and a scorer it looks at the node itself, and as a set rule at those that share an attribute.
pub(super) struct OtherJobs;

/// One block of the group that is being placed.
struct Rule<'a> {
    block: &'a JobAffinity,
    is_anti: bool,
}

fn rules<'a>(ask: &Ask<'a>) -> impl Iterator<Item = Rule<'a>> + use<'a> {
    let Group { job_affinities, job_anti_affinities, .. } = ask.group();
    let beside = job_affinities.iter().map(|block| Rule { block, is_anti: false });
    beside.chain(job_anti_affinities.iter().map(|block| Rule { block, is_anti: true }))
}

impl Rule<'_> {
    /// Whether the group must be near its own copies, so that the first has nothing to go by.
    fn gathers_own(&self, ask: &Ask<'_>) -> bool {
        !self.is_anti
            && self.block.is_hard()
            && self.block.selects(ask.job(), ask.job(), ask.group())
    }

    fn is_on_node(&self, candidate: &Candidate<'_>) -> bool {
        let own = candidate.ask().job();
        candidate.residents().iter().any(|it| it.is_selected_by(self.block, own))
    }

    fn score(&self) -> f32 {
        let score = FULL_WEIGHT * f32::from(self.block.weight.unwrap_or(0)) / 100.0;
        if self.is_anti { -score } else { score }
    }

    fn rejection(&self, own: &Job) -> Rejection {
        let JobAffinity { group, attribute, .. } = self.block;
        let name = if self.is_anti { "job_anti_affinity" } else { "job_affinity" };
        let mut text = format!("{name} to job {:?}", self.block.target(own));
        if !group.is_empty() {
            text += &format!(", group {group:?}");
        }
        if !attribute.is_empty() {
            text += &format!(" by {attribute}");
        }
        Rejection::unavailable(text)
    }
}

/// The resident's hard anti-affinities against `group` of `job`.
fn against<'a>(
    resident: &'a Resident,
    job: &'a Job,
    group: &'a Group,
) -> impl Iterator<Item = &'a JobAffinity> {
    resident.group().into_iter().flat_map(move |own| own.shuns(resident.job(), job, group))
}

fn add_to_key(ask: &Ask<'_>, key: &mut Key) {
    let job = ask.job();
    for rule in rules(ask) {
        key.add((&job.namespace, rule.block.target(job), rule.block));
        let size = (ask.demand(), ask.cores(), ask.group().count);
        key.add((rule.is_anti, rule.gathers_own(ask).then_some(size)));
    }
    if !ask.shunned_by().is_empty() {
        key.add((&job.namespace, &job.id, &job.parent_id, &ask.group().name));
    }
}

impl Filter for OtherJobs {
    #[inline]
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let ask = candidate.ask();
        for rule in rules(ask).filter(|rule| rule.block.is_hard() && !rule.gathers_own(ask)) {
            let is_broken = match rule.is_anti {
                true => rule.is_on_node(candidate),
                false => {
                    rule.block.domain(candidate.node()).is_none() && !rule.is_on_node(candidate)
                }
            };
            if is_broken {
                return Err(rule.rejection(ask.job()));
            }
        }
        let residents = if ask.shunned_by().is_empty() { &[] } else { candidate.residents() };
        let shunning =
            residents.iter().filter(|it| against(it, ask.job(), ask.group()).next().is_some());
        if let Some(job) = shunning.map(|it| it.job().family_id()).min() {
            return Err(Rejection::unavailable(format!(
                "the job_anti_affinity of job {:?}",
                job.as_str()
            )));
        }
        Ok(())
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        add_to_key(ask, key);
    }
}

impl Scorer for OtherJobs {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        rules(candidate.ask())
            .filter(|rule| !rule.block.is_hard() && rule.block.domain(candidate.node()).is_none())
            .filter(|rule| rule.is_on_node(candidate))
            .map(|rule| rule.score())
            .chain(room_for_all(candidate))
            .reduce(|sum, score| sum + score)
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        add_to_key(ask, key);
    }
}

/// Has a group that gathers on one node begin on one that can hold the most of it.
fn room_for_all(candidate: &Candidate<'_>) -> Option<f32> {
    let ask = candidate.ask();
    rules(ask).find(|rule| rule.block.attribute.is_empty() && rule.gathers_own(ask))?;
    let amounts = |it: Capacity| [it.cpu_mhz, it.memory_mb, it.disk_mb];
    let pairs = amounts(candidate.free()).into_iter().zip(amounts(candidate.demand()));
    let count = ask.group().count.max(1);
    let fitting =
        pairs.filter_map(|(free, one)| free.checked_div(one)).fold(count.into(), u64::min);
    (fitting < count.into()).then(|| FULL_WEIGHT * (fitting as f32 / count as f32 - 2.0) / 2.0)
}

impl SetRule for OtherJobs {
    fn quotas(&self, _: &Ask<'_>) -> Vec<Quota> {
        Vec::new()
    }

    fn censuses(&self, ask: &Ask<'_>) -> Vec<Census> {
        let wide = rules(ask).filter(|it| !it.block.attribute.is_empty() || it.gathers_own(ask));
        let shunned = ask.shunned_by().iter().filter(|(attribute, _)| !attribute.is_empty());
        (wide.map(|rule| own_census(ask, &rule)))
            .chain(shunned.map(|(attribute, jobs)| others_census(ask, attribute, jobs)))
            .collect()
    }
}

/// Counts the allocations that the group's own rule is about.
fn own_census(ask: &Ask<'_>, rule: &Rule<'_>) -> Census {
    let spec = Arc::clone(ask.version());
    let block = rule.block.clone();
    let weigh = move |it: &Resident| u32::from(it.is_selected_by(&block, &spec.job));
    let is_hard = rule.block.is_hard();
    let is_anti = rule.is_anti;
    let gathers_own = rule.gathers_own(ask);
    let score = rule.score();
    let rejection = rule.rejection(ask.job());
    let judge = move |tally: &Tally<'_>| match (tally.value, tally.count > 0) {
        (None, _) if gathers_own => Err(rejection.clone()),
        // It is near only to itself, which the filter and the scorer see to.
        (None, _) => Ok(0.0),
        (Some(_), is_near) if !is_hard => Ok(if is_near { score } else { 0.0 }),
        (Some(_), is_near) if is_near != is_anti || (gathers_own && tally.most == 0) => Ok(0.0),
        (Some(_), _) => Err(rejection.clone()),
    };
    let attribute = Some(rule.block.attribute.as_str()).filter(|it| !it.is_empty());
    Census::new(attribute.unwrap_or("${node.unique.id}"), weigh, judge).keyed((
        &ask.job().namespace,
        rule.block.target(ask.job()),
        &rule.block.group,
    ))
}

/// Counts the allocations that have a hard rule against the group by `attribute`.
fn others_census(ask: &Ask<'_>, attribute: &str, jobs: &BTreeSet<JobId>) -> Census {
    let spec = Arc::clone(ask.version());
    let group = ask.group().name.clone();
    let by = attribute.to_owned();
    let weigh = move |it: &Resident| {
        let shuns = |group| against(it, &spec.job, group).any(|rule| rule.attribute == by);
        let may_shun = it.group().is_some_and(|group| !group.job_anti_affinities.is_empty());
        u32::from(may_shun && spec.job.group(&group).is_some_and(shuns))
    };
    let mut names =
        Vec::from_iter(jobs.iter().take(NAMED_JOBS).map(|job| format!("{:?}", job.as_str())));
    names.extend((jobs.len() > NAMED_JOBS).then(|| "another".to_owned()));
    let names = names.join(" or ");
    let rejection =
        Rejection::unavailable(format!("the job_anti_affinity by {attribute} of job {names}"));
    let judge = move |tally: &Tally<'_>| match (tally.value, tally.count) {
        (Some(_), 1..) => Err(rejection.clone()),
        _ => Ok(0.0),
    };
    let Job { namespace, id, parent_id, .. } = ask.job();
    Census::new(attribute, weigh, judge).keyed((namespace, id, parent_id, &ask.group().name))
}

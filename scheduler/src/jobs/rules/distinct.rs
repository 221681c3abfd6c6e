//! `distinct_hosts` and `distinct_property`. On a job they span its groups.

use drover_model::job::{Constraint, Operator};

use crate::{Ask, Candidate, Filter, Key, Quota, Rejection, Scope, SetRule};

/// The constraints with this operator, each with the allocations that it is about.
fn with_operator<'a>(
    ask: &Ask<'a>,
    operator: Operator,
) -> impl Iterator<Item = (&'a Constraint, Scope)> + use<'a> {
    let of_job = ask.job().constraints.len();
    let scope = move |position| if position < of_job { Scope::Job } else { Scope::Group };
    let all = ask.constraints().enumerate().map(move |(position, rule)| (rule, scope(position)));
    all.filter(move |(rule, _)| rule.operator == operator)
}

pub(super) struct DistinctHosts;

impl Filter for DistinctHosts {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let is_broken = |(rule, scope): (&Constraint, Scope)| {
            rule.value != "false" && (scope == Scope::Job || candidate.siblings() > 0)
        };
        if candidate.job_siblings() > 0
            && with_operator(candidate.ask(), Operator::DistinctHosts).any(is_broken)
        {
            return Err(Rejection::unsuitable("distinct_hosts"));
        }
        Ok(())
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, _: &Ask<'_>, _: &mut Key) {}
}

pub(super) struct DistinctProperty;

impl SetRule for DistinctProperty {
    fn quotas(&self, ask: &Ask<'_>) -> Vec<Quota> {
        let quota = |(rule, scope): (&Constraint, Scope)| {
            let limit = rule.value.parse::<u64>().unwrap_or(1);
            let missing = Rejection::unsuitable(format!("missing property {:?}", rule.attribute));
            let used =
                format!("distinct_property: {} allows {limit} for each value", rule.attribute);
            let used = Rejection::unsuitable(used);
            Quota::new(&rule.attribute, scope, move |tally| match tally.value {
                None => Err(missing.clone()),
                Some(value) if u64::from(tally.count) >= limit => Err(used.clone().found(value)),
                Some(_) => Ok(0.0),
            })
        };
        with_operator(ask, Operator::DistinctProperty).map(quota).collect()
    }
}

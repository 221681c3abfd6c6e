//! The `constraint` blocks that one node can answer by itself.

use super::operator::{Comparer, resolve};
use crate::{Ask, Candidate, Filter, Key, Rejection};

#[derive(Default)]
pub(super) struct Constraints(Comparer);

impl Filter for Constraints {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let node = candidate.node();
        let mut constraints = candidate.ask().constraints();
        let failed = constraints
            .find(|rule| !self.0.holds(node, &rule.attribute, rule.operator, &rule.value));
        let Some(failed) = failed else { return Ok(()) };
        let rejection = Rejection::unsuitable(failed.to_string());
        Err(match resolve(&failed.attribute, node) {
            Some(value) => rejection.found(value),
            None => rejection,
        })
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.constraints().for_each(|constraint| key.add(constraint));
    }
}

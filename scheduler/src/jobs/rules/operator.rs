//! Comparing the two sides of a constraint or an affinity on one node.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use drover_model::Node;
use drover_model::job::Operator;
use regex::Regex;

use super::version::{self, Dialect};

/// How many compiled regular expressions are kept.
const KEPT_PATTERNS: usize = 256;

/// The node's value for a reference such as `${meta.rack}`. Other text stands for itself.
pub(crate) fn resolve<'a>(side: &'a str, node: &'a Node) -> Option<Cow<'a, str>> {
    match side.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
        Some(reference) => node.lookup(reference),
        None => Some(side.into()),
    }
}

#[derive(Default)]
pub(super) struct Comparer {
    patterns: Mutex<HashMap<String, Option<Regex>>>,
}

impl Comparer {
    /// Whether `left operator right` holds. An operator that is about sets of nodes always does.
    pub(super) fn holds(&self, node: &Node, left: &str, operator: Operator, right: &str) -> bool {
        self.holds_between(
            resolve(left, node).as_deref(),
            operator,
            resolve(right, node).as_deref(),
        )
    }

    /// Like [`Self::holds`], for values that are looked up already.
    pub(super) fn holds_between(
        &self,
        left: Option<&str>,
        operator: Operator,
        right: Option<&str>,
    ) -> bool {
        match (operator, left, right) {
            (Operator::DistinctHosts | Operator::DistinctProperty, ..) => true,
            (Operator::IsSet, left, _) => left.is_some(),
            (Operator::IsNotSet, left, _) => left.is_none(),
            (Operator::NotEqual | Operator::Not, left, right) => left != right,
            (_, Some(left), Some(right)) => self.compare(left, operator, right),
            _ => false,
        }
    }

    fn compare(&self, left: &str, operator: Operator, right: &str) -> bool {
        let is_held = |wanted: &str| left.split(',').any(|item| item.trim() == wanted.trim());
        match operator {
            Operator::Equal | Operator::DoubleEqual | Operator::Is => left == right,
            Operator::Less => order(left, right).is_lt(),
            Operator::LessOrEqual => order(left, right).is_le(),
            Operator::Greater => order(left, right).is_gt(),
            Operator::GreaterOrEqual => order(left, right).is_ge(),
            Operator::Regexp => self.is_match(right, left),
            Operator::SetContains | Operator::SetContainsAll => right.split(',').all(is_held),
            Operator::SetContainsAny => right.split(',').any(is_held),
            Operator::Version => version::is_in_range(left, right, Dialect::Loose),
            Operator::Semver => version::is_in_range(left, right, Dialect::Semver),
            Operator::NotEqual | Operator::Not => left != right,
            Operator::IsSet | Operator::DistinctHosts | Operator::DistinctProperty => true,
            Operator::IsNotSet => false,
        }
    }

    fn is_match(&self, pattern: &str, text: &str) -> bool {
        let mut patterns = self.patterns.lock().unwrap_or_else(PoisonError::into_inner);
        if !patterns.contains_key(pattern) {
            if patterns.len() >= KEPT_PATTERNS {
                patterns.clear();
            }
            patterns.insert(pattern.to_owned(), Regex::new(pattern).ok());
        }
        patterns[pattern].as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

/// As numbers if both are, or else as text.
fn order(left: &str, right: &str) -> Ordering {
    let whole = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    let real = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
    whole().or_else(real).unwrap_or_else(|| left.cmp(right))
}

//! Which nodes a job may use, and which it would rather use.

use super::JobType;
use super::check::Check;
use crate::block::{job_block, words};

words! {
    /// How the two sides of a constraint or an affinity are compared.
    pub enum Operator {
        /// They are equal.
        Equal = "=",
        /// Another spelling of `=`.
        DoubleEqual = "==",
        /// Another spelling of `=`.
        Is = "is",
        /// They differ, or one is not set.
        NotEqual = "!=",
        /// Another spelling of `!=`.
        Not = "not",
        /// The left is less: as numbers if both are, or else as text.
        Less = "<",
        /// The left is not greater.
        LessOrEqual = "<=",
        /// The left is greater.
        Greater = ">",
        /// The left is not less.
        GreaterOrEqual = ">=",
        /// The left matches the regular expression on the right.
        Regexp = "regexp",
        /// The left, a list with commas, holds all of the right.
        SetContains = "set_contains",
        /// Another spelling of `set_contains`.
        SetContainsAll = "set_contains_all",
        /// The left, a list with commas, holds some of the right.
        SetContainsAny = "set_contains_any",
        /// The left is a version in the range on the right. A prerelease matches only a prerelease.
        Version = "version",
        /// The left is a version in the range on the right, by the order of Semantic Versioning.
        Semver = "semver",
        /// The node has the attribute on the left.
        IsSet = "is_set",
        /// The node lacks the attribute on the left.
        IsNotSet = "is_not_set",
        /// No two allocations share a node.
        DistinctHosts = "distinct_hosts",
        /// Limits how many allocations share a value of the left attribute. The right is the limit
        /// (1 if empty).
        DistinctProperty = "distinct_property",
    }
}

job_block! {
    /// A rule that a node must meet.
    #[derive(Eq, Hash)]
    pub struct Constraint {
        /// The left side, usually a reference such as `${attr.kernel.name}`.
        attribute "LTarget": String,
        /// How the sides are compared.
        operator "Operand": Operator = Operator::Equal,
        /// The right side.
        value "RTarget": String,
    }
}

job_block! {
    /// A soft preference for or against the nodes that match.
    #[derive(Eq, Hash)]
    pub struct Affinity {
        /// The left side, usually a reference such as `${meta.rack}`.
        attribute "LTarget": String,
        /// How the sides are compared.
        operator "Operand": Operator = Operator::Equal,
        /// The right side.
        value "RTarget": String,
        /// From -100 (avoid) to 100 (prefer).
        weight "Weight": i8 = 50,
    }
}

job_block! {
    /// A wish to have allocations spread over the values of an attribute.
    #[derive(Eq, Hash)]
    pub struct Spread {
        /// A reference such as `${node.datacenter}`.
        attribute "Attribute": String,
        /// From 1 to 100.
        weight "Weight": i8 = 50,
        /// The share of each value; empty for even shares.
        targets "SpreadTarget": Vec<SpreadTarget>,
    }
}

job_block! {
    /// The share that one value gets of a spread.
    #[derive(Eq, Hash)]
    pub struct SpreadTarget {
        /// The attribute's value.
        value "Value": String,
        /// Its share, in percent.
        percent "Percent": u8,
    }
}

impl Constraint {
    /// The rule `attribute operator value`.
    pub fn new(attribute: impl Into<String>, operator: Operator, value: impl Into<String>) -> Self {
        Self { attribute: attribute.into(), operator, value: value.into() }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        let has_attribute = self.operator == Operator::DistinctHosts || !self.attribute.is_empty();
        check.require("LTarget", has_attribute, "the constraint needs an `attribute`");
        let has_value = !self.value.is_empty();
        match self.operator {
            Operator::DistinctHosts => {}
            Operator::DistinctProperty => {
                let counts = !has_value || self.value.parse::<u64>().is_ok_and(|count| count > 0);
                check.require(
                    "RTarget",
                    counts,
                    "the `value` of `distinct_property` must be 1 or more",
                );
            }
            Operator::IsSet | Operator::IsNotSet => {
                check.require("RTarget", !has_value, "this operator takes no `value`");
            }
            _ => check.require("RTarget", has_value, "the constraint needs a `value`"),
        }
    }
}

impl std::fmt::Display for Constraint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{} {} {}", self.attribute, self.operator, self.value).trim())
    }
}

impl Affinity {
    pub(super) fn check(&self, check: &mut Check<'_>) {
        check.require("LTarget", !self.attribute.is_empty(), "the affinity needs an `attribute`");
        let in_range = self.weight != 0 && (-100..=100).contains(&self.weight);
        check.require("Weight", in_range, "`weight` must be from -100 to 100, and not 0");
    }
}

impl Spread {
    fn check(&self, check: &mut Check<'_>) {
        check.require("Attribute", !self.attribute.is_empty(), "the spread needs an `attribute`");
        check.require("Weight", (1..=100).contains(&self.weight), "`weight` must be from 1 to 100");
        let total: u32 = self.targets.iter().map(|target| u32::from(target.percent)).sum();
        check.require("SpreadTarget", total <= 100, "the targets add up to more than 100 percent");
        check.distinct(
            "SpreadTarget",
            "target",
            self.targets.iter().map(|target| target.value.as_str()),
        );
    }
}

pub(super) fn check_placement_rules(
    kind: JobType,
    constraints: &[Constraint],
    affinities: &[Affinity],
    spreads: &[Spread],
    check: &mut Check<'_>,
) {
    check.each("Constraints", constraints, Constraint::check);
    check.each("Affinities", affinities, Affinity::check);
    check.each("Spreads", spreads, Spread::check);
    if kind == JobType::System {
        check.require(
            "Affinities",
            affinities.is_empty(),
            "a system job cannot have an `affinity`",
        );
        check.require("Spreads", spreads.is_empty(), "a system job cannot have a `spread`");
    }
}

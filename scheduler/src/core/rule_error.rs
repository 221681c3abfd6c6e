//! Mistakes in removing or weighing a rule.

/// Why a builder cannot remove or weigh a rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RuleError {
    /// No rule has this name.
    #[error("there is no rule {name:?}; the rules are {known:?}")]
    Unknown {
        /// The name that was given.
        name: String,
        /// The names of the rules.
        known: Vec<String>,
    },
    /// The rule only says yes or no.
    #[error("the rule {0:?} gives no score, so it has no weight")]
    NoScore(String),
    /// The weight is infinite, or not a number.
    #[error("a weight must be a finite number, not {0}")]
    Weight(f32),
}

impl RuleError {
    /// Fails unless `name` is among the `known`.
    pub(crate) fn check_known<'a>(
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> Result<(), Self> {
        let known: Vec<String> = known.map(str::to_owned).collect();
        match known.iter().any(|known| known == name) {
            true => Ok(()),
            false => Err(Self::Unknown { name: name.to_owned(), known }),
        }
    }

    /// Fails unless the rule `name` can be given this `weight`.
    pub(crate) fn check_weight(name: &str, has_score: bool, weight: f32) -> Result<(), Self> {
        match (has_score, weight.is_finite()) {
            (false, _) => Err(Self::NoScore(name.to_owned())),
            (true, false) => Err(Self::Weight(weight)),
            (true, true) => Ok(()),
        }
    }
}

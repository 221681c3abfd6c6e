//! HCL's numbers, in which `0.1 + 0.2` is `0.3`.

use std::cmp::Ordering;
use std::fmt;

use num_rational::Ratio;
use num_traits::{CheckedAdd, CheckedDiv, CheckedMul, CheckedSub, ToPrimitive};

use crate::problem::Problem;

type Exact = Ratio<i64>;

/// A finite number: a fraction where one fits, and otherwise a float.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Exact(Exact),
    Rounded(f64),
}

impl Number {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.parse::<i64>() {
            Ok(whole) => Some(whole.into()),
            Err(_) => Self::from_f64(text.parse().ok()?).ok(),
        }
    }

    /// The number that `float` prints as.
    pub(crate) fn from_f64(float: f64) -> Result<Self, Problem> {
        if !float.is_finite() {
            return Err(Problem::new("the result is not a finite number"));
        }
        let text = float.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let numerator =
            format!("{whole}{fraction}").parse().ok().filter(|&numerator| numerator != i64::MIN);
        Ok(match (numerator, 10_i64.checked_pow(fraction.len() as u32)) {
            (Some(numerator), Some(denominator)) => Self::Exact(Ratio::new(numerator, denominator)),
            _ => Self::Rounded(float),
        })
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Exact(exact) => exact.to_f64().unwrap_or_default(),
            Self::Rounded(float) => float,
        }
    }

    pub(crate) fn to_i64(self) -> Option<i64> {
        match self {
            Self::Exact(exact) if exact.is_integer() => Some(exact.to_integer()),
            _ => None,
        }
    }

    fn combine(
        self,
        other: Self,
        exact: fn(&Exact, &Exact) -> Option<Exact>,
        rounded: fn(f64, f64) -> f64,
    ) -> Result<Self, Problem> {
        // The least integer is kept out of fractions, because reducing one negates its parts.
        if let (Self::Exact(left), Self::Exact(right)) = (self, other)
            && let Some(result) = exact(&left, &right).filter(|result| *result.numer() != i64::MIN)
        {
            return Ok(Self::Exact(result));
        }
        Self::from_f64(rounded(self.to_f64(), other.to_f64()))
    }

    pub(crate) fn plus(self, other: Self) -> Result<Self, Problem> {
        self.combine(other, Exact::checked_add, |left, right| left + right)
    }

    pub(crate) fn minus(self, other: Self) -> Result<Self, Problem> {
        self.combine(other, Exact::checked_sub, |left, right| left - right)
    }

    pub(crate) fn times(self, other: Self) -> Result<Self, Problem> {
        self.combine(other, Exact::checked_mul, |left, right| left * right)
    }

    pub(crate) fn divided_by(self, other: Self) -> Result<Self, Problem> {
        if other == Self::from(0) {
            return Err(Problem::new("cannot divide by zero"));
        }
        self.combine(other, Exact::checked_div, |left, right| left / right)
    }

    pub(crate) fn remainder(self, other: Self) -> Result<Self, Problem> {
        if other == Self::from(0) {
            return Ok(self);
        }
        let exact = |left: &Exact, right: &Exact| {
            left.checked_sub(&left.checked_div(right)?.trunc().checked_mul(right)?)
        };
        self.combine(other, exact, |left, right| left % right)
    }

    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Exact(exact) => Self::Exact(-exact),
            Self::Rounded(float) => Self::Rounded(-float),
        }
    }

    pub(crate) fn floor(self) -> Self {
        match self {
            Self::Exact(exact) => exact.numer().div_euclid(*exact.denom()).into(),
            Self::Rounded(float) => Self::from_f64(float.floor()).unwrap_or(self),
        }
    }

    pub(crate) fn to_json(self) -> serde_json::Value {
        self.to_i64().map_or_else(|| self.to_f64().into(), Into::into)
    }
}

impl From<i64> for Number {
    fn from(whole: i64) -> Self {
        if whole == i64::MIN { Self::Rounded(whole as f64) } else { Self::Exact(whole.into()) }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => left.cmp(right),
            // The tie is broken so that the order stays total where fractions round to one float.
            _ => {
                let is_exact = |number: &Self| matches!(number, Self::Exact(_));
                self.to_f64().total_cmp(&other.to_f64()).then(is_exact(other).cmp(&is_exact(self)))
            }
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_i64() {
            Some(whole) => whole.fmt(f),
            None => self.to_f64().fmt(f),
        }
    }
}

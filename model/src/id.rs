//! Names and ids, each with a type of its own so that they cannot be mixed up.

use std::borrow::Borrow;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use uuid::Uuid;

/// Text that is not an id, or not the start of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an id: expected up to 32 hexadecimal digits, such as 8ba85cef")]
pub struct ParseIdError(String);

/// The lowest and highest id that start with the digits of `prefix`.
fn prefix_bounds(prefix: &str) -> Result<(u128, u128), ParseIdError> {
    let mut low = 0_u128;
    let mut free_bits = 128_u32;
    for character in prefix.chars().filter(|&character| character != '-') {
        let digit = character.to_digit(16).filter(|_| free_bits > 0);
        let digit = digit.ok_or_else(|| ParseIdError(prefix.to_owned()))?;
        free_bits -= 4;
        low |= u128::from(digit) << free_bits;
    }
    Ok((low, low | u128::MAX.checked_shr(128 - free_bits).unwrap_or(0)))
}

macro_rules! random_ids {
    ($($(#[$meta:meta])* $name:ident,)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Uuid);

        impl $name {
            /// The id that sorts before all others.
            pub const MIN: Self = Self(Uuid::nil());
            /// The id that sorts after all others.
            pub const MAX: Self = Self(Uuid::max());

            /// A new id.
            pub fn random(rng: &mut (impl Rng + ?Sized)) -> Self {
                Self::from_u128(rng.random())
            }

            /// The id with these bits.
            pub const fn from_u128(bits: u128) -> Self {
                Self(Uuid::from_u128(bits))
            }

            /// Its bits.
            pub const fn as_u128(self) -> u128 {
                self.0.as_u128()
            }

            /// The first eight digits, as commands show them.
            pub fn short(self) -> String {
                format!("{:08x}", self.as_u128() >> 96)
            }

            /// All the ids that start with `prefix`.
            pub fn starting_with(prefix: &str) -> Result<RangeInclusive<Self>, ParseIdError> {
                let (low, high) = prefix_bounds(prefix)?;
                Ok(Self::from_u128(low)..=Self::from_u128(high))
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                Uuid::try_parse(text).map(Self).map_err(|_| ParseIdError(text.to_owned()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.0)
            }
        }
    )*};
}

random_ids! {
    /// The public id of an ACL token, which cannot be used to authenticate.
    AccessorId,
    /// Identifies a role.
    RoleId,
    /// Identifies a root key or a wrapping key.
    KeyId,
    /// Identifies an allocation.
    AllocId,
    /// Identifies a region's cluster, across restores.
    ClusterId,
    /// Identifies a deployment.
    DeploymentId,
    /// Identifies an evaluation.
    EvalId,
    /// Identifies a node, across its restarts.
    NodeId,
    /// Identifies one write, so that sending it again does not apply it again.
    RequestId,
}

macro_rules! names {
    ($($(#[$meta:meta])* $name:ident = $default:literal,)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(SmolStr);

        impl $name {
            /// Its text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self(SmolStr::new_static($default))
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// Names a job within its namespace.
    JobId = "",
    /// Names a namespace. The default is `default`.
    Namespace = "default",
    /// Names a field in a [`FieldPath`](crate::FieldPath).
    FieldName = "",
}

/// Identifies a job within a region.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    /// The job's namespace.
    pub namespace: Namespace,
    /// The job's name there.
    pub id: JobId,
}

impl JobKey {
    /// The key of job `id` in `namespace`.
    pub fn new(namespace: impl Into<Namespace>, id: impl Into<JobId>) -> Self {
        Self { namespace: namespace.into(), id: id.into() }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.id.as_str())?;
        if self.namespace != Namespace::default() {
            write!(f, " in namespace {:?}", self.namespace.as_str())?;
        }
        Ok(())
    }
}

/// A position in a region's history of writes. It only ever rises, and 0 is before the first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Index(pub u64);

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

//! Ports on a node: those kept from scheduling, and those given to an allocation.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Port numbers, written like `22,80,8000-8100`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRanges(Vec<RangeInclusive<u16>>);

impl PortRanges {
    /// Whether `port` is in one of the ranges.
    pub fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(&port))
    }

    /// How many there are; one that is written twice counts twice.
    pub fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the port numbers.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }
}

/// Text that is not a list of ports.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a port or a range of ports, such as 22 or 8000-8100")]
pub struct ParsePortsError(String);

impl FromStr for PortRanges {
    type Err = ParsePortsError;

    fn from_str(text: &str) -> Result<Self, ParsePortsError> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first.trim().parse().ok()?..=last.trim().parse::<u16>().ok()?;
            (!range.is_empty()).then_some(range)
        };
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        parts
            .map(|part| range(part).ok_or_else(|| ParsePortsError(part.to_owned())))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for PortRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "," }, range.start())?;
            if range.start() != range.end() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

/// A port that an allocation holds on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedPort {
    /// The label that the job gave it.
    #[serde(rename = "l")]
    pub label: SmolStr,
    /// The node's address that it is on.
    #[serde(rename = "a")]
    pub address: IpAddr,
    /// Its number there.
    #[serde(rename = "v")]
    pub value: u16,
    /// The port inside the allocation's network; 0 if it is the same as `value`.
    #[serde(rename = "t", default, skip_serializing_if = "crate::is_default")]
    pub to: u16,
    /// Whether other allocations may hold it too.
    #[serde(rename = "s", default, skip_serializing_if = "crate::is_default")]
    pub shared: bool,
    /// The task that asked for it, if the group as a whole did not.
    #[serde(rename = "k", default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Box<SmolStr>>,
}

impl AssignedPort {
    /// Assigns the host port `value` on `address` to `port`, for `task` or else the whole group.
    pub fn new(
        task: Option<&crate::job::Task>,
        port: &crate::job::Port,
        address: IpAddr,
        value: u16,
    ) -> Self {
        Self {
            label: port.label.as_str().into(),
            address,
            value,
            to: u16::try_from(port.to).unwrap_or(value),
            shared: port.ignore_collision,
            task: task.map(|task| Box::new(task.name.as_str().into())),
        }
    }

    /// The number that a task listens on.
    pub fn inner(&self) -> u16 {
        if self.to == 0 { self.value } else { self.to }
    }
}

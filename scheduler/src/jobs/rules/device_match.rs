//! Which of a node's devices a `device` block would take, and how gladly.

use std::borrow::Cow;
use std::cmp::Ordering;

use drover_model::job::{Device, Group, Operator};
use drover_model::{DeviceAttribute, DeviceGroup, DeviceInstance, Node};

use super::operator::{Comparer, resolve};
use crate::Key;

const IDS: &str = "${device.ids}";

/// What follows `device.` in a reference.
fn field(side: &str) -> Option<&str> {
    side.strip_prefix("${device.")?.strip_suffix('}')
}

pub(super) fn is_unknown_reference(side: &str) -> bool {
    field(side).is_some_and(|field| {
        !matches!(field, "vendor" | "type" | "model" | "ids") && !field.starts_with("attr.")
    })
}

/// A group of devices, or one of them.
#[derive(Clone, Copy)]
struct Subject<'a> {
    node: &'a Node,
    group: &'a DeviceGroup,
    instance: Option<&'a DeviceInstance>,
}

impl<'a> Subject<'a> {
    fn resolve(self, side: &'a str) -> Option<Cow<'a, str>> {
        let Some(field) = field(side) else { return resolve(side, self.node) };
        Some(Cow::Borrowed(match field {
            "vendor" => &self.group.vendor,
            "type" => &self.group.kind,
            "model" => &self.group.model,
            "ids" => &self.instance?.id,
            _ => {
                let attribute = self.group.attributes.get(field.strip_prefix("attr.")?)?;
                return Some(attribute.to_string().into());
            }
        }))
    }
}

#[derive(Default)]
pub(crate) struct DeviceMatcher(Comparer);

impl DeviceMatcher {
    /// The devices of `group` that meet the block's name and constraints, healthy or not.
    pub(crate) fn matching<'a>(
        &'a self,
        block: &'a Device,
        node: &'a Node,
        group: &'a DeviceGroup,
    ) -> impl Iterator<Item = &'a DeviceInstance> {
        let meets = move |instance: Option<&DeviceInstance>| {
            let subject = Subject { node, group, instance };
            let is_about_one = |left: &str, right: &str| left == IDS || right == IDS;
            (block.constraints.iter())
                .filter(|it| is_about_one(&it.attribute, &it.value) == instance.is_some())
                .all(|it| self.holds(subject, &it.attribute, it.operator, &it.value))
        };
        let instances = if block.names(group) && meets(None) { &group.instances[..] } else { &[] };
        instances.iter().filter(move |instance| meets(Some(instance)))
    }

    /// Whether any `device` block of `tasks` could be met from `group`.
    pub(crate) fn wants(&self, tasks: &Group, node: &Node, group: &DeviceGroup) -> bool {
        tasks.devices().any(|(_, block)| self.matching(block, node, group).next().is_some())
    }

    /// The group's name, with its values of the attributes that the block's constraints are about.
    pub(super) fn describe(&self, block: &Device, group: &DeviceGroup) -> String {
        let sides = block.constraints.iter().flat_map(|rule| [&rule.attribute, &rule.value]);
        let keys = sides.filter_map(|side| field(side)?.strip_prefix("attr."));
        keys.filter(|_| block.names(group)).fold(group.name(), |text, key| {
            match group.attributes.get(key) {
                Some(value) => format!("{text} with {key} {value}"),
                None => format!("{text} without {key}"),
            }
        })
    }

    /// The weight of the block's affinities that the device meets, as a share of their total weight.
    pub(super) fn affinity(
        &self,
        block: &Device,
        node: &Node,
        group: &DeviceGroup,
        instance: &DeviceInstance,
    ) -> f32 {
        let subject = Subject { node, group, instance: Some(instance) };
        let all: f32 = block.affinities.iter().map(|it| f32::from(it.weight).abs()).sum();
        let met = (block.affinities.iter())
            .filter(|it| self.holds(subject, &it.attribute, it.operator, &it.value));
        met.fold(0.0, |sum, it| sum + f32::from(it.weight)) / all.max(1.0)
    }

    fn holds(&self, subject: Subject<'_>, left: &str, operator: Operator, right: &str) -> bool {
        let has_units = [left, right].iter().any(|side| side.starts_with("${device.attr."));
        // A list of ids names the devices to choose from, and each is asked by itself.
        let operator = match operator {
            Operator::SetContains | Operator::SetContainsAll if left == IDS => {
                Operator::SetContainsAny
            }
            other => other,
        };
        let left = subject.resolve(left);
        let right = subject.resolve(right);
        let is: fn(Option<Ordering>) -> bool = match operator {
            Operator::Equal | Operator::DoubleEqual | Operator::Is => {
                |order| order.is_some_and(Ordering::is_eq)
            }
            Operator::NotEqual | Operator::Not => |order| order.is_none_or(Ordering::is_ne),
            Operator::Less => |order| order.is_some_and(Ordering::is_lt),
            Operator::LessOrEqual => |order| order.is_some_and(Ordering::is_le),
            Operator::Greater => |order| order.is_some_and(Ordering::is_gt),
            Operator::GreaterOrEqual => |order| order.is_some_and(Ordering::is_ge),
            _ => return self.0.holds_between(left.as_deref(), operator, right.as_deref()),
        };
        match (left.as_deref(), right.as_deref()) {
            (Some(left), Some(right)) if has_units => {
                is(DeviceAttribute::parse(left).compare(&DeviceAttribute::parse(right)))
            }
            (left, right) => self.0.holds_between(left, operator, right),
        }
    }
}

/// Adds all of `block` that decides which devices it gets.
pub(super) fn add_to_key(block: &Device, key: &mut Key) {
    key.add((&block.name, block.count, block.share_of_each()));
    key.add((&block.constraints, &block.affinities));
}

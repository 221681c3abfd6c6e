//! Patterns and ranges that no node could ever meet, because they cannot be read.

use drover_model::job::{Affinity, Constraint, Device, Operator};
use drover_model::{DeviceAttribute, Diagnostic, FieldPath, Job, Lint};
use regex::RegexBuilder;

use super::device_match::is_unknown_reference;
use super::version::{Dialect, is_range};

const MOST_FOUND: usize = 100;

/// Refuses a constraint or an affinity whose regular expression or version range is malformed,
/// or that refers to something that no device has.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConstraintLint;

impl Lint for ConstraintLint {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        check(&job.constraints, &job.affinities, FieldPath::root, &mut found);
        for (position, group) in job.groups.iter().enumerate() {
            let at = || FieldPath::root().field("TaskGroups").item(position);
            check(&group.constraints, &group.affinities, at, &mut found);
            for (position, task) in group.tasks.iter().enumerate() {
                let at = || at().field("Tasks").item(position);
                check(&task.constraints, &task.affinities, at, &mut found);
                for (position, device) in task.resources.devices.iter().enumerate() {
                    let at = || at().field("Resources").field("Devices").item(position);
                    check(&device.constraints, &device.affinities, at, &mut found);
                    check_references(device, at, &mut found);
                }
            }
        }
        found
    }
}

fn check(
    constraints: &[Constraint],
    affinities: &[Affinity],
    owner: impl Fn() -> FieldPath,
    found: &mut Vec<Diagnostic>,
) {
    let constraints = constraints.iter().map(|rule| ("Constraints", rule.operator, &rule.value));
    let affinities = affinities.iter().map(|rule| ("Affinities", rule.operator, &rule.value));
    let all = constraints.enumerate().chain(affinities.enumerate());
    let problems = all.filter_map(|(position, (list, operator, value))| {
        Some(problem(operator, value)?.at(owner().field(list).item(position).field("RTarget")))
    });
    found.extend(problems.take(MOST_FOUND - found.len()));
}

fn check_references(device: &Device, owner: impl Fn() -> FieldPath, found: &mut Vec<Diagnostic>) {
    let constraints =
        device.constraints.iter().map(|it| ("Constraints", &it.attribute, it.operator, &it.value));
    let affinities =
        device.affinities.iter().map(|it| ("Affinities", &it.attribute, it.operator, &it.value));
    for (position, (list, left, operator, right)) in
        constraints.enumerate().chain(affinities.enumerate())
    {
        let unit = unknown_unit(left, operator, right).filter(|_| found.len() < MOST_FOUND);
        found.extend(unit.map(|it| it.at(owner().field(list).item(position).field("RTarget"))));
        for (field, side) in [("LTarget", left), ("RTarget", right)] {
            if is_unknown_reference(side) && found.len() < MOST_FOUND {
                let help = "a device has `vendor`, `type`, `model`, `ids` and `attr.NAME`";
                let problem = Diagnostic::error(format!("no device has {side}")).help(help);
                found.push(problem.at(owner().field(list).item(position).field(field)));
            }
        }
    }
}

/// A value that is meant as a quantity, and would be compared as text.
fn unknown_unit(left: &str, operator: Operator, right: &str) -> Option<Diagnostic> {
    use Operator::{Greater, GreaterOrEqual, Less, LessOrEqual};
    let unit = right.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.').trim();
    let is_unknown = left.starts_with("${device.attr.")
        && matches!(operator, Less | LessOrEqual | Greater | GreaterOrEqual)
        && right.starts_with(|it: char| it.is_ascii_digit())
        && !unit.is_empty()
        && matches!(DeviceAttribute::parse(right), DeviceAttribute::Text(_));
    is_unknown.then(|| {
        Diagnostic::warning(format!("{unit:?} is not a unit, so {right:?} is compared as text"))
            .help("write a unit such as MiB, GiB, GB, MB/s, MHz or W")
    })
}

fn problem(operator: Operator, value: &str) -> Option<Diagnostic> {
    let dialect = match operator {
        // A reference is known only for each node.
        _ if value.starts_with("${") && value.ends_with('}') => return None,
        Operator::Version => Dialect::Loose,
        Operator::Semver => Dialect::Semver,
        Operator::Regexp => {
            // With no room to compile it, only its syntax is paid for.
            let Err(regex::Error::Syntax(why)) = RegexBuilder::new(value).size_limit(0).build()
            else {
                return None;
            };
            let why = why.rsplit("error: ").next().unwrap_or_default();
            return Some(Diagnostic::error(format!(
                "{value:?} is not a regular expression: {why}"
            )));
        }
        _ => return None,
    };
    (!is_range(value, dialect)).then(|| {
        Diagnostic::error(format!("{value:?} is not a {operator} range"))
            .help("write bounds such as \">= 1.2, < 2\"; only `version` has `~>`")
    })
}

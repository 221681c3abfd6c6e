//! How two versions of a job differ. It walks their JSON, so it knows every field that they have.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drover_model::Job;
use drover_model::job::{Group, UpdateKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Maps of strings or numbers, whose entries are shown as fields such as `Env[COLOUR]`.
const LABELS: [&str; 7] =
    ["Meta", "Env", "CanaryMeta", "TaggedAddresses", "GetterOptions", "GetterHeaders", "Custom"];
/// Blocks that only their receiver understands.
const OPAQUE: [&str; 4] = ["Config", "Policy", "Header", "Args"];
/// The fields by which the items of a list are matched, in the order tried.
const KEYS: [&str; 7] =
    ["Label", "DestPath", "GetterSource", "DestinationName", "Name", "Mode", "Job"];

/// What became of a field or a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// It is the same.
    #[default]
    None,
    /// It is new.
    Added,
    /// It is gone.
    Deleted,
    /// It is different.
    Edited,
}

/// How a job, a group, a task or any other block differs. It serialises as in Nomad's API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Diff {
    /// What became of it.
    #[serde(rename = "Type")]
    pub change: Change,
    /// A job's id.
    #[serde(rename = "ID", skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// A group's or a task's name, or the kind of any other block.
    pub name: String,
    /// Its values. A block other than a job, a group or a task lists the unchanged ones too.
    pub fields: Vec<FieldDiff>,
    /// Its blocks that differ.
    pub objects: Vec<Diff>,
    /// A job's groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub task_groups: Vec<Diff>,
    /// A group's tasks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Diff>,
    /// What the difference does to running tasks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    /// For a group in a plan, how many allocations get each kind of update.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub updates: BTreeMap<String, u32>,
    /// For a group, the first field that makes its allocations have to be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_because_of: Option<String>,
}

/// How one value differs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FieldDiff {
    /// What became of it.
    #[serde(rename = "Type")]
    pub change: Change,
    /// Its name.
    pub name: String,
    /// What it was.
    pub old: String,
    /// What it is.
    pub new: String,
    /// What the difference does to running tasks.
    pub annotations: Option<Vec<String>>,
}

/// How `new` differs from `old`, which is `None` for a job that did not exist.
pub fn diff(old: Option<&Job>, new: &Job) -> Diff {
    let mut job = outer(old, Some(new), &["ID", "TaskGroups"]);
    job.id = new.id.to_string();
    let groups = old.into_iter().chain([new]).flat_map(|job| &job.groups);
    for name in groups.map(|group| &group.name).collect::<BTreeSet<_>>() {
        job.task_groups.push(of_group(
            name,
            old.and_then(|job| Some((job, job.group(name)?))),
            new.group(name).map(|group| (new, group)),
        ));
    }
    job.note_inner_changes();
    job
}

fn of_group(name: &str, old: Option<(&Job, &Group)>, new: Option<(&Job, &Group)>) -> Diff {
    let before = old.map(|(_, group)| group);
    let after = new.map(|(_, group)| group);
    let mut group = outer(before, after, &["Name", "Tasks"]);
    group.name = name.to_owned();
    let grows = before.map_or(0, |group| group.count) < after.map_or(0, |group| group.count);
    for count in group.fields.iter_mut().filter(|field| field.name == "Count") {
        count.annotations =
            Some(vec![if grows { "forces create" } else { "forces destroy" }.to_owned()]);
    }
    if let Some(UpdateKind::Destructive { field, .. }) =
        old.zip(new).map(|(old, new)| UpdateKind::between(old, new))
    {
        group.replaced_because_of = Some(field);
    }
    let tasks = before.into_iter().chain(after).flat_map(|group| &group.tasks);
    for name in tasks.map(|task| &task.name).collect::<BTreeSet<_>>() {
        let old_task = before.and_then(|group| group.task(name));
        let new_task = after.and_then(|group| group.task(name));
        let mut task = outer(old_task, new_task, &["Name"]);
        let effect = match (task.change, old.zip(new_task)) {
            (Change::Added, _) => Some("forces create"),
            (Change::Deleted, _) => Some("forces destroy"),
            (Change::Edited, Some(((job, group), new_task))) => {
                let mut with_it = group.clone();
                with_it
                    .tasks
                    .iter_mut()
                    .filter(|task| task.name == *name)
                    .for_each(|task| task.clone_from(new_task));
                let is_in_place =
                    UpdateKind::between((job, group), (job, &with_it)) == UpdateKind::InPlace;
                Some(if is_in_place {
                    "forces in-place update"
                } else {
                    "forces create/destroy update"
                })
            }
            _ => None,
        };
        task.name = name.clone();
        task.annotations = effect.map(str::to_owned).into_iter().collect();
        group.tasks.push(task);
    }
    group.note_inner_changes();
    group
}

impl Diff {
    fn note_inner_changes(&mut self) {
        if self.change == Change::None
            && self.task_groups.iter().chain(&self.tasks).any(|inner| inner.change != Change::None)
        {
            self.change = Change::Edited;
        }
    }

    fn of(
        name: &str,
        existed: bool,
        exists: bool,
        fields: Vec<FieldDiff>,
        objects: Vec<Self>,
    ) -> Self {
        let differs =
            !objects.is_empty() || fields.iter().any(|field| field.change != Change::None);
        Self {
            change: change(existed, exists, differs),
            name: name.to_owned(),
            fields,
            objects,
            ..Self::default()
        }
    }
}

fn change(existed: bool, exists: bool, differs: bool) -> Change {
    match (existed, exists) {
        (false, true) => Change::Added,
        (true, false) => Change::Deleted,
        _ if differs => Change::Edited,
        _ => Change::None,
    }
}

/// A job, a group or a task without the parts that are compared apart.
fn outer<T: Serialize>(old: Option<&T>, new: Option<&T>, apart: &[&str]) -> Diff {
    let [old, new] = [old, new].map(|block| {
        let mut json = serde_json::to_value(block).unwrap_or_default();
        json.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !apart.contains(&name.as_str())));
        json
    });
    let mut diff = of_block("", &old, &new);
    diff.fields.retain(|field| field.change != Change::None);
    diff
}

fn of_block(name: &str, old: &Value, new: &Value) -> Diff {
    let mut before = BTreeMap::new();
    let mut after = BTreeMap::new();
    let mut objects = Vec::new();
    for key in [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys)
        .collect::<BTreeSet<_>>()
    {
        let was = &old[key];
        let is = &new[key];
        if LABELS.contains(&key.as_str())
            || ![was, is].iter().any(|value| value.is_object() || value.is_array())
        {
            flatten(key, was, &mut before);
            flatten(key, is, &mut after);
        } else if was != is {
            objects.extend(of_part(key, was, is).into_iter().filter(|part| {
                !part.fields.is_empty()
                    || !part.objects.is_empty()
                    || was.is_object() != is.is_object()
            }));
        }
    }
    Diff::of(name, !old.is_null(), !new.is_null(), of_fields(before, after), objects)
}

/// A field that holds a block, or a list of blocks or of strings.
fn of_part(key: &str, old: &Value, new: &Value) -> Vec<Diff> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut gone = items(old);
    let mut come = items(new);
    let holds_blocks = gone.iter().chain(&come).any(Value::is_object);
    if OPAQUE.contains(&key) && !(key == "Config" && holds_blocks) {
        let [before, after] = [old, new].map(|value| {
            let mut flat = BTreeMap::new();
            flatten(if value.is_array() { key } else { "" }, value, &mut flat);
            flat
        });
        return vec![Diff::of(
            key,
            !before.is_empty(),
            !after.is_empty(),
            of_fields(before, after),
            Vec::new(),
        )];
    } else if old.is_object() || new.is_object() {
        return vec![of_block(key, old, new)];
    }
    let existed = !gone.is_empty();
    let exists = !come.is_empty();
    drop_those_in(&mut gone, new);
    drop_those_in(&mut come, old);
    if !holds_blocks {
        let field = |old: Option<&Value>, new: Option<&Value>| {
            of_field(key.to_owned(), old.map(text), new.map(text))
        };
        let fields = come
            .iter()
            .map(|item| field(None, Some(item)))
            .chain(gone.iter().map(|item| field(Some(item), None)));
        return vec![Diff::of(key, existed, exists, fields.collect(), Vec::new())];
    }
    let name = key
        .strip_suffix("ies")
        .map_or_else(|| key.trim_end_matches('s').to_owned(), |stem| format!("{stem}y"));
    let identity = |item: &Value| KEYS.iter().find_map(|key| item.get(key)).cloned();
    let mut diffs = Vec::new();
    for item in &come {
        let earlier = gone
            .iter()
            .position(|other| identity(item).is_some() && identity(other) == identity(item));
        diffs.push(of_block(
            &name,
            &earlier.map_or(Value::Null, |position| gone.remove(position)),
            item,
        ));
    }
    diffs.extend(gone.iter().map(|item| of_block(&name, item, &Value::Null)));
    diffs
}

/// Takes out one of `items` for each equal item of the list `other`.
fn drop_those_in(items: &mut Vec<Value>, other: &Value) {
    let mut counts = HashMap::<&Value, usize>::new();
    other.as_array().into_iter().flatten().for_each(|item| *counts.entry(item).or_default() += 1);
    items.retain(|item| {
        counts.get_mut(item).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
    });
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn flatten(name: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    let below = |key: &dyn std::fmt::Display| {
        if name.is_empty() { key.to_string() } else { format!("{name}[{key}]") }
    };
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| flatten(&below(key), value, into))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(position, item)| flatten(&below(&position), item, into)),
        _ => drop(into.insert(name.to_owned(), text(value))),
    }
}

fn of_field(name: String, old: Option<String>, new: Option<String>) -> FieldDiff {
    let change = change(old.is_some(), new.is_some(), old != new);
    FieldDiff {
        change,
        name,
        old: old.unwrap_or_default(),
        new: new.unwrap_or_default(),
        annotations: None,
    }
}

fn of_fields(
    mut old: BTreeMap<String, String>,
    mut new: BTreeMap<String, String>,
) -> Vec<FieldDiff> {
    let names: BTreeSet<String> = old.keys().chain(new.keys()).cloned().collect();
    // An empty field of a block is one that is not set, but an empty entry of a map is there.
    let set = |name: &str, value: Option<String>| {
        value.filter(|value| !value.is_empty() || name.ends_with(']'))
    };
    names
        .into_iter()
        .map(|name| {
            let old = set(&name, old.remove(&name));
            let new = set(&name, new.remove(&name));
            of_field(name, old, new)
        })
        .collect()
}

//! Typed reading of one block, merged over all files, that notices what nobody asked for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use drover_model::Diagnostic;
use drover_model::job::{Labels, Opaque};

use super::parser::{Entry, Value};

/// Finding an error's line takes a pass over its file, so all of a million would take hours.
const MAX_ERRORS: usize = 100;

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) errors: Vec<Diagnostic>,
    /// The settings that only tune Nomad's insides.
    pub(crate) without_effect: Vec<String>,
}

impl Findings {
    fn add(&mut self, error: impl FnOnce() -> Diagnostic) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error());
        }
    }
}

pub(crate) struct Section<'a> {
    path: String,
    entries: Vec<&'a Entry>,
    known: Vec<&'static str>,
    findings: &'a mut Findings,
}

fn inner(value: &Value) -> Option<Vec<&Entry>> {
    match value {
        Value::Block(entries) => Some(entries.iter().collect()),
        Value::List(blocks) => {
            blocks.iter().map(inner).collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        Value::Null => Some(Vec::new()),
        Value::Text(_) => None,
    }
}

impl<'a> Section<'a> {
    pub(crate) fn read<T>(
        path: String,
        entries: Vec<&'a Entry>,
        findings: &'a mut Findings,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> T {
        let mut section = Self { path, entries, known: Vec::new(), findings };
        let result = read(&mut section);
        for entry in
            section.entries.iter().filter(|entry| !section.known.contains(&entry.key.as_str()))
        {
            section.findings.add(|| {
                Diagnostic::error(format!("there is no setting `{}{}`", section.path, entry.key))
                    .suggest(&entry.key, section.known.iter().copied())
                    .located(entry.location())
            });
        }
        result
    }

    fn all(&mut self, key: &'static str) -> Vec<&'a Entry> {
        self.known.push(key);
        self.entries
            .iter()
            .copied()
            .filter(|entry| entry.key == key && !matches!(entry.value, Value::Null))
            .collect()
    }

    fn complain(&mut self, entry: &Entry, problem: impl Display) {
        self.findings.add(|| {
            Diagnostic::error(format!("`{}{}` {problem}", self.path, entry.key))
                .located(entry.location())
        });
    }

    /// An error at the setting `key`, or of no place if it is not set.
    pub(crate) fn refuse(&mut self, key: &'static str, problem: impl Display) {
        match self.all(key).pop() {
            Some(entry) => self.complain(entry, problem),
            None => {
                self.findings.add(|| Diagnostic::error(format!("`{}{key}` {problem}", self.path)))
            }
        }
    }

    /// The last value that `key` is given, as `convert` reads it.
    pub(crate) fn with<T, E: Display>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let entry = self.all(key).pop()?;
        let converted = match &entry.value {
            Value::Text(text) => {
                convert(text).map_err(|cause| format!("cannot be {text:?}: {cause}"))
            }
            _ => Err("takes one value, not a list or a block".to_owned()),
        };
        converted.map_err(|problem| self.complain(entry, problem)).ok()
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Option<T> {
        self.with(key, str::parse)
    }

    pub(crate) fn set<T: FromStr<Err: Display>>(&mut self, key: &'static str, field: &mut T) {
        if let Some(value) = self.get(key) {
            *field = value;
        }
    }

    /// The items of all the lists that `key` is given.
    pub(crate) fn list<T, E: Display>(
        &mut self,
        key: &'static str,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let entries = self.all(key);
        self.items(entries, convert)
    }

    /// A block of any names, each set to a list.
    pub(crate) fn lists<T, E: Display>(
        &mut self,
        key: &'static str,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> BTreeMap<String, Vec<T>> {
        let blocks = self.all(key);
        let mut lists = BTreeMap::<_, Vec<T>>::new();
        for entry in self.merged(blocks) {
            lists.entry(entry.key.clone()).or_default().extend(self.items(vec![entry], &convert));
        }
        lists
    }

    fn items<T, E: Display>(
        &mut self,
        entries: Vec<&Entry>,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let mut list = Vec::new();
        for entry in entries {
            let items = if let Value::List(items) = &entry.value {
                items.as_slice()
            } else {
                std::slice::from_ref(&entry.value)
            };
            for item in items {
                match item {
                    Value::Text(text) => list.extend(convert(text).map_err(|cause| {
                        self.complain(entry, format!("cannot hold {text:?}: {cause}"))
                    })),
                    _ => self.complain(entry, "must be a list of strings"),
                }
            }
        }
        list
    }

    fn merged(&mut self, blocks: Vec<&'a Entry>) -> Vec<&'a Entry> {
        let entries = |block: &'a Entry| {
            inner(&block.value).or_else(|| {
                self.complain(block, "must be a block");
                None
            })
        };
        blocks.into_iter().filter_map(entries).flatten().collect()
    }

    /// A block of any names, each set to a string.
    pub(crate) fn labels(&mut self, key: &'static str) -> Labels {
        let blocks = self.all(key);
        let mut labels = Labels::new();
        for entry in self.merged(blocks) {
            match &entry.value {
                Value::Text(text) => drop(labels.insert(entry.key.clone(), text.clone())),
                _ => self.complain(entry, format!("in `{key}` must be a string")),
            }
        }
        labels
    }

    /// The block `key` as JSON, for a driver to read.
    pub(crate) fn opaque(&mut self, key: &'static str) -> Opaque {
        fn json(value: &Value) -> serde_json::Value {
            match value {
                Value::Null => serde_json::Value::Null,
                Value::Text(text) => text.as_str().into(),
                Value::List(items) => items.iter().map(json).collect(),
                Value::Block(entries) => {
                    entries.iter().map(|entry| (entry.key.as_str(), json(&entry.value))).collect()
                }
            }
        }
        let blocks = self.all(key);
        self.merged(blocks)
            .into_iter()
            .map(|entry| (entry.key.clone(), json(&entry.value)))
            .collect()
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key)
    }

    /// Reads the block `key`, as an empty one if there is none.
    pub(crate) fn block<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> T {
        let blocks = self.all(key);
        let entries = self.merged(blocks);
        Section::read(format!("{}{key}.", self.path), entries, self.findings, read)
    }

    /// Reads each `key "name" { ... }`.
    pub(crate) fn named(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&str, &mut Section<'_>),
    ) {
        let blocks = self.all(key);
        let mut rest = self.merged(blocks);
        while let Some(name) = rest.first().map(|entry| entry.key.as_str()) {
            let entries = self.merged(rest.extract_if(.., |entry| entry.key == name).collect());
            Section::read(
                format!("{}{key}.{name}.", self.path),
                entries,
                self.findings,
                |section| read(name, section),
            );
        }
    }

    /// Reads each `key "name" { ... }` by itself, where `named` merges those of one name.
    pub(crate) fn each_named(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&str, &mut Section<'_>),
    ) {
        let blocks = self.all(key);
        for block in self.merged(blocks) {
            match inner(&block.value)
                .filter(|_| !matches!(&block.value, Value::List(items) if items.is_empty()))
            {
                Some(entries) => Section::read(
                    format!("{}{key}.{:.128}.", self.path, block.key),
                    entries,
                    self.findings,
                    |section| read(&block.key, section),
                ),
                None => self.complain(
                    block,
                    format!("must be in a block with a name: {key} \"NAME\" {{ ... }}"),
                ),
            }
        }
    }

    pub(crate) fn count(&self, key: &str) -> usize {
        self.entries.iter().filter(|entry| entry.key == key).count()
    }

    /// Accepts settings that only tune Nomad's insides, for one warning that lists them.
    pub(crate) fn without_effect(&mut self, keys: &[&'static str]) {
        for &key in keys {
            if !self.all(key).is_empty() {
                self.note_without_effect(key);
            }
        }
    }

    pub(crate) fn note_without_effect(&mut self, key: &str) {
        self.findings.without_effect.push(format!("{}{key}", self.path));
    }

    /// Refuses settings that Drover cannot honour, unless they are switched off.
    pub(crate) fn unsupported(&mut self, keys: &[&'static str]) {
        for &key in keys {
            self.refuse_unless_off(key, "is not supported");
        }
    }

    pub(crate) fn refuse_unless_off(&mut self, key: &'static str, problem: &str) {
        fn is_off(value: &Value) -> bool {
            match value {
                Value::Null => true,
                Value::Text(text) => matches!(text.as_str(), "" | "false" | "0"),
                Value::List(items) => items.iter().all(is_off),
                Value::Block(entries) => entries
                    .iter()
                    .find(|entry| entry.key == "enabled")
                    .map_or(entries.is_empty(), |switch| is_off(&switch.value)),
            }
        }
        if let Some(entry) = self.all(key).pop().filter(|entry| !is_off(&entry.value)) {
            self.complain(entry, problem);
        }
    }
}

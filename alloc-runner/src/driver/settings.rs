//! Typed reading of a driver's settings, which reports unknown keys.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use drover_model::job::{Labels, Opaque};
use drover_model::{FieldPath, NodeId, nearest};
use serde_json::Value;

use super::DriverError;

/// What a node passes to a driver's constructor.
#[derive(Clone, Debug, Default)]
pub struct DriverSetup {
    /// A folder for this driver's exclusive use.
    pub dir: PathBuf,
    /// The operator's settings for this driver.
    pub config: Opaque,
    /// The node's id, for labelling what the driver creates outside `dir`, such as containers.
    pub node: NodeId,
    /// The agent's own folders, which a driver that isolates files keeps out of its tasks.
    pub agent_dirs: Vec<PathBuf>,
}

impl DriverSetup {
    /// Creates a setup with the folder `dir` and no settings.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), ..Self::default() }
    }
}

/// A `config` block. As in HCL, text stands for a number or a Boolean, and the reverse.
///
/// ```
/// # use drover_alloc_runner::Settings;
/// let config = serde_json::from_str(r#"{"modul": "app.wasm"}"#).unwrap();
/// let wrong = Settings::read("wasm", &config, |settings| settings.required("module")).unwrap_err();
/// assert_eq!(wrong.to_string(), "wasm: `modul` is not supported; did you mean `module`?");
/// ```
pub struct Settings<'a> {
    path: String,
    entries: Vec<(&'a String, &'a Value)>,
    known: Vec<&'static str>,
    /// Where it stands within the `config` block.
    at: FieldPath,
    problem: Option<Mistake>,
    /// Whether a `${...}` may yet become any value.
    is_early: bool,
}

impl fmt::Debug for Settings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("path", &self.path)
            .field("problem", &self.problem)
            .finish_non_exhaustive()
    }
}

type Mistake = (String, FieldPath);

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A block is an object or a list of them.
fn objects(value: &Value) -> Option<Vec<Vec<(&String, &Value)>>> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(|item| Some(item.as_object()?.iter().collect()))
        .collect()
}

impl<'a> Settings<'a> {
    /// Parses `config` with `read`, or returns the first error. A key left unread is an error.
    pub fn read<T>(
        driver: &str,
        config: &'a Opaque,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, DriverError> {
        Self::whole(driver, config, false, read)
            .map_err(|(message, _)| DriverError::Config(message))
    }

    /// Like [`Self::read`], but only validates a `config` whose `${...}` references are not yet
    /// resolved. The error says which field is wrong.
    pub fn check<T>(
        driver: &str,
        config: &'a Opaque,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<(), DriverError> {
        let checked = Self::whole(driver, config, true, read);
        checked.map(drop).map_err(|(message, at)| DriverError::Setting { message, at })
    }

    fn whole<T>(
        driver: &str,
        config: &'a Opaque,
        is_early: bool,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Mistake> {
        Self::part(String::new(), FieldPath::root(), config.iter().collect(), is_early, read)
            .map_err(|(problem, at)| (format!("{driver}: {problem}"), at))
    }

    fn part<T>(
        path: String,
        at: FieldPath,
        mut entries: Vec<(&'a String, &'a Value)>,
        is_early: bool,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Mistake> {
        entries.retain(|(_, value)| !value.is_null());
        let mut settings = Self { path, at, entries, known: Vec::new(), problem: None, is_early };
        let result = read(&mut settings);
        if let Some((key, _)) =
            settings.entries.iter().find(|(key, _)| !settings.known.contains(&key.as_str()))
        {
            let hint = nearest(key, settings.known.iter().copied()).map_or_else(
                || format!("the settings are {}", settings.known.join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            let message = format!("`{}{key}` is not supported; {hint}", settings.path);
            return Err((message, settings.at.field(key)));
        }
        settings.problem.map_or(Ok(result), Err)
    }

    fn value(&mut self, key: &'static str) -> Option<&'a Value> {
        self.known.push(key);
        self.entries.iter().rfind(|(name, _)| *name == key).map(|(_, value)| *value)
    }

    fn typed<T>(
        &mut self,
        key: &'static str,
        kind: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.value(key)?;
        let converted = convert(value);
        if converted.is_none()
            && !(self.is_early && value.as_str().is_some_and(|text| text.contains("${")))
        {
            self.refuse(key, &format!("must be {kind}"));
        }
        converted
    }

    /// Records an error in the setting `key`.
    pub fn refuse(&mut self, key: &str, problem: &str) {
        self.problem
            .get_or_insert_with(|| (format!("`{}{key}` {problem}", self.path), self.at.field(key)));
    }

    /// Reads a string.
    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.typed(key, "a string", text).filter(|text| !text.is_empty())
    }

    /// Reads a string, and records an error if it is missing.
    pub fn required(&mut self, key: &'static str) -> String {
        self.text(key).unwrap_or_else(|| {
            let message = format!("the `config` block needs a `{}{key}`", self.path);
            self.problem.get_or_insert((message, self.at.clone()));
            String::new()
        })
    }

    /// Reads a list of strings.
    pub fn texts(&mut self, key: &'static str) -> Option<Vec<String>> {
        self.typed(key, "a list of strings", |value| value.as_array()?.iter().map(text).collect())
    }

    /// Reads a string and parses it as `T`. `kind` describes the expected value in an error.
    pub fn parsed<T: FromStr>(&mut self, key: &'static str, kind: &str) -> Option<T> {
        self.typed(key, kind, |value| text(value)?.parse().ok())
    }

    /// Reads `true` or `false`.
    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.parsed(key, "true or false")
    }

    /// Reads an integer.
    pub fn number(&mut self, key: &'static str) -> Option<i64> {
        self.parsed(key, "a whole number")
    }

    /// Reads a string that must be one of `words`.
    pub fn choice(&mut self, key: &'static str, words: &[&'static str]) -> Option<&'static str> {
        self.typed(key, &words.join(" or "), |value| {
            words.iter().copied().find(|word| value == word)
        })
    }

    /// Reads a map or a block with arbitrary keys and string values.
    pub fn labels(&mut self, key: &'static str) -> Labels {
        self.typed(key, "a map of strings", |value| {
            objects(value)?
                .concat()
                .into_iter()
                .map(|(name, value)| Some((name.clone(), text(value)?)))
                .collect()
        })
        .unwrap_or_default()
    }

    /// Parses each block called `key` with `read`.
    pub fn blocks<T>(&mut self, key: &'static str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let blocks = self.typed(key, "a block", objects).unwrap_or_default().into_iter();
        let read: Result<Vec<T>, Mistake> = blocks
            .enumerate()
            .map(|(position, entries)| {
                let at = self.at.field(key).item(position);
                Self::part(format!("{}{key}.", self.path), at, entries, self.is_early, &mut read)
            })
            .collect();
        read.map_err(|problem| _ = self.problem.get_or_insert(problem)).unwrap_or_default()
    }

    /// Like [`Self::blocks`], but returns only the last block.
    pub fn block<T>(&mut self, key: &'static str, read: impl FnMut(&mut Self) -> T) -> Option<T> {
        self.blocks(key, read).pop()
    }

    /// Accepts and ignores `keys`, which only tune Nomad's internals, and logs that.
    pub fn without_effect(&mut self, keys: &[&'static str]) {
        for &key in keys {
            if self.value(key).is_some() && !self.is_early {
                tracing::warn!("the driver setting {}{key} has no effect on Drover", self.path);
            }
        }
    }
}

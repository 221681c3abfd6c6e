//! The node-wide settings for templates.

use std::time::Duration;

use drover_model::job::Wait;
use drover_model::{Backoff, Period};

/// The settings of [`Templates`](super::Templates), named as in Nomad's `client { template { } }`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TemplateSettings {
    /// Functions whose call is an error. A `*` stands for any text. By default it is `writeToFile`.
    pub function_denylist: Vec<String>,
    /// Whether `file` and `source` may name any file that the agent can read, by its absolute path.
    pub disable_file_sandbox: bool,
    /// The default `wait`, for templates that set none.
    pub wait: Wait,
    /// The least `min` and the greatest `max` of a template's own `wait`.
    pub wait_bounds: Wait,
    /// The retry policy for reads from Consul.
    pub consul_retry: Retry,
    /// The retry policy for reads from Vault.
    pub vault_retry: Retry,
    /// The retry policy for reads of the cluster's services and variables.
    pub nomad_retry: Retry,
}

/// How a read that fails is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The limit on retries in a row, after which the tasks fail. 0, the default, is unlimited.
    pub attempts: u32,
    /// The first pause. Each next one is twice as long.
    pub backoff: Period,
    /// The longest pause. 0 is no limit.
    pub max_backoff: Period,
}

impl Default for TemplateSettings {
    fn default() -> Self {
        Self {
            function_denylist: vec!["writeToFile".into()],
            disable_file_sandbox: false,
            wait: Wait::default(),
            wait_bounds: Wait::default(),
            consul_retry: Retry::default(),
            vault_retry: Retry::default(),
            nomad_retry: Retry::default(),
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 0, backoff: Period::from_millis(200), max_backoff: Period::from_secs(10) }
    }
}

impl Retry {
    /// The pause after this many failures in a row.
    pub(super) fn pause(self, failures: u32) -> Duration {
        let longest = Some(self.max_backoff).filter(|longest| !longest.is_zero());
        let longest = longest.map_or(Duration::from_secs(u32::MAX.into()), Period::as_duration);
        let mut backoff = Backoff::new(self.backoff.as_duration(), longest);
        (0..failures.clamp(1, 33)).map(|_| backoff.next_pause()).max().unwrap_or_default()
    }
}

impl TemplateSettings {
    pub(super) fn retry(&self, function: &str) -> Retry {
        match function {
            "file" => Retry::default(),
            "secret" | "secrets" | "pkiCert" => self.vault_retry,
            _ if function.starts_with("nomad") => self.nomad_retry,
            _ => self.consul_retry,
        }
    }

    /// How long the sources of a template with this `own` wait must be quiet, and how long it
    /// waits for that at most.
    pub(super) fn quiet_times(&self, own: Option<&Wait>) -> Option<(Duration, Duration)> {
        let set =
            |time: Option<Period>| time.filter(|time| !time.is_zero()).map(Period::as_duration);
        let (wait, bounds) = own.map_or((&self.wait, None), |own| (own, Some(&self.wait_bounds)));
        let quiet = set(wait.min).max(bounds.and_then(|bounds| set(bounds.min)))?;
        let most = set(wait.max).unwrap_or(quiet * 4).max(quiet);
        let ceiling = bounds.and_then(|bounds| set(bounds.max));
        Some((quiet, ceiling.map_or(most, |ceiling| most.min(ceiling))))
    }
}

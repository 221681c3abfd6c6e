//! Workload identities, Vault tokens and secrets for tasks.

use super::check::Check;
use super::{ChangeMode, Labels, Opaque};
use crate::Period;
use crate::block::job_block;

job_block! {
    /// A signed token that says which task holds it.
    pub struct Identity {
        /// The identity's name; empty or `default` for the default identity, used with the cluster.
        name "Name": String,
        /// Whom it is meant for.
        audience "Audience": Vec<String>,
        /// How long a token is valid; 0 for as long as the allocation.
        ttl "TTL": Period,
        /// Whether it is in the task's environment.
        env "Env": bool,
        /// Whether it is in a file.
        file "File": bool,
        /// That file's path, if not the usual one.
        filepath "Filepath": String,
        /// What happens to the task when the token is renewed.
        change_mode "ChangeMode": ChangeMode = ChangeMode::Noop,
        /// The signal to send if `change_mode` is `signal`.
        change_signal "ChangeSignal": String,
        /// The service that it stands for.
        service_name "ServiceName": String,
    }
}

impl Identity {
    /// The name of the default identity, which a task uses with the cluster's own API.
    pub const DEFAULT: &str = "default";
    /// The name of the identity that a task logs in to Consul with.
    pub const CONSUL: &str = "consul_default";
    /// The name of the identity that a task logs in to Vault with.
    pub const VAULT: &str = "vault_default";

    /// The audience of the default identity.
    pub const OWN_AUDIENCE: &str = "nomadproject.io";

    /// Fills in the default identity's name and audience where they are empty.
    #[must_use]
    pub fn with_defaults(mut self) -> Self {
        if self.name.is_empty() {
            self.name = Self::DEFAULT.to_owned();
        }
        if self.audience.is_empty() {
            self.audience = vec![Self::OWN_AUDIENCE.to_owned()];
        }
        self
    }

    /// The reverse of `with_defaults`, so that a job which is read and sent back is unchanged.
    pub(super) fn shortened(mut self) -> Option<Self> {
        if self.name == Self::DEFAULT {
            self.name.clear();
        }
        if self.audience == [Self::OWN_AUDIENCE] {
            self.audience.clear();
        }
        (self != Self::default()).then_some(self)
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        let is_plain = self.name.len() <= 128
            && self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        check.require(
            "Name",
            is_plain,
            "an identity's name has up to 128 letters, digits, dashes and underscores",
        );
        check.require(
            "ChangeMode",
            self.change_mode != ChangeMode::Script,
            "an identity's `change_mode` is noop, restart or signal",
        );
        check.require(
            "ChangeSignal",
            (self.change_mode == ChangeMode::Signal) != self.change_signal.is_empty(),
            "`change_signal` goes with `change_mode = \"signal\"`",
        );
        check.require(
            "Filepath",
            self.file || self.filepath.is_empty(),
            "`filepath` needs `file = true`",
        );
    }
}

job_block! {
    /// The Vault token of a task.
    pub struct Vault {
        /// The role that it logs in with.
        role "Role": String,
        /// The policies of a token that a server derives.
        policies "Policies": Vec<String>,
        /// The entity of a token that a server derives.
        entity_alias "EntityAlias": String,
        /// Vault's namespace.
        namespace "Namespace": String,
        /// The cluster, by its name in the agent's configuration.
        cluster "Cluster": String = "default".into(),
        /// Whether the token is in the task's environment.
        env "Env": bool = true,
        /// Whether the token is kept out of the task's `secrets` folder.
        disable_file "DisableFile": bool,
        /// What a new token does to the task.
        change_mode "ChangeMode": ChangeMode = ChangeMode::Restart,
        /// The signal to send if `change_mode` is `signal`.
        change_signal "ChangeSignal": String = "SIGHUP".into(),
        /// Whether the token is left to expire.
        allow_token_expiration "AllowTokenExpiration": bool,
    }
}

job_block! {
    /// A secret that is fetched before a task starts.
    pub struct TaskSecret {
        /// What `${secret.NAME.KEY}` calls it.
        name "Name": String,
        /// The secret provider.
        provider "Provider": String,
        /// The secret's path in the provider.
        path "Path": String,
        /// The provider's settings.
        config "Config": Opaque,
        /// The provider's environment.
        env "Env": Labels,
    }
}

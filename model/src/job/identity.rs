//! How a task proves who it is, and the secrets that it gets by that.

use super::{ChangeMode, Labels, Opaque};
use crate::Period;
use crate::block::block;

block! {
    /// A signed token that says which task holds it.
    pub struct Identity {
        /// What to call it; empty or `default` for the one towards the cluster.
        name "Name": String,
        /// Whom it is meant for.
        audience "Audience": Vec<String>,
        /// How long one is valid; 0 for as long as the allocation.
        ttl "TTL": Period,
        /// Whether it is in the task's environment.
        env "Env": bool,
        /// Whether it is in a file.
        file "File": bool,
        /// That file's path, if not the usual one.
        filepath "Filepath": String,
        /// What a new one does to the task.
        change_mode "ChangeMode": ChangeMode = ChangeMode::Noop,
        /// The signal, for that mode.
        change_signal "ChangeSignal": String,
        /// The service that it stands for.
        service_name "ServiceName": String,
    }
}

block! {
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
        /// The signal, for that mode.
        change_signal "ChangeSignal": String = "SIGHUP".into(),
        /// Whether the token is left to expire.
        allow_token_expiration "AllowTokenExpiration": bool,
    }
}

block! {
    /// A secret that is fetched before a task starts.
    pub struct TaskSecret {
        /// What `${secret.NAME.KEY}` calls it.
        name "Name": String,
        /// Who has it.
        provider "Provider": String,
        /// Where they keep it.
        path "Path": String,
        /// The provider's settings.
        config "Config": Opaque,
        /// The provider's environment.
        env "Env": Labels,
    }
}

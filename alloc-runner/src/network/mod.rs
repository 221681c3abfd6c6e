//! Per-allocation network namespaces: the modes `bridge`, `cni/NAME` and `none`. They need root.

mod cni;
mod namespace;
pub(crate) mod resolver;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::AllocId;
use drover_model::job::{Dns, Network};
use serde_json::json;

use self::cni::Attachment;
pub use self::settings::NetworkSettings;
use crate::dirs::PRIVATE;
use crate::{AllocContext, AllocDirs, AllocHook, DriverError, HookError, Ownership, TaskContext};

const NAMESPACE_FILE: &str = "netns";
const RECORD_FILE: &str = "network.json";
const ADMIN_CHAIN: &str = "NOMAD-ADMIN";

/// The plugins' changes to the firewall are not safe side by side.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The network namespace that an allocation's tasks share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnNetwork {
    /// The path of the namespace's file.
    pub namespace: PathBuf,
    /// The id by which the driver that created the namespace knows it, such as a container's.
    pub holder: Option<String>,
}

impl OwnNetwork {
    /// The namespace at this file.
    pub fn new(namespace: impl Into<PathBuf>, holder: Option<String>) -> Self {
        Self { namespace: namespace.into(), holder }
    }
}

/// The hook that gives an allocation its network. After an agent restart it reuses the old network.
///
/// If the namespace was lost with the container engine that held it, it is recreated when a task
/// next starts. The tasks that still run in the old namespace are restarted.
#[derive(Clone, Debug, Default)]
pub struct Networks(Arc<NetworkSettings>);

impl Networks {
    /// Creates the hook with `settings`.
    pub fn new(settings: NetworkSettings) -> Self {
        Self(Arc::new(settings))
    }

    /// `held` is the namespace that a driver has made, if one has.
    async fn attach(&self, context: &AllocContext, held: Option<OwnNetwork>) -> Result<(), String> {
        let alloc = context.alloc();
        let settings = &self.0;
        let record = context.private_place(RECORD_FILE);
        let Some(wanted) = alloc.group().networks.iter().find(|network| !network.is_host()) else {
            return Ok(());
        };
        let earlier = stored(&record.path());
        let (network, is_new) = match held {
            Some(network) => (network, false),
            None => {
                let place = context.private_place(NAMESPACE_FILE);
                let is_new = !namespace::is_alive(&place.path());
                if is_new {
                    place.parent().map_err(|error| error.to_string())?;
                    namespace::create(&place.path())
                        .await
                        .map_err(|error| format!("cannot make a namespace: {error}"))?;
                }
                (OwnNetwork::new(place.path(), None), is_new)
            }
        };
        if let Some(result) = earlier
            .as_ref()
            .filter(|earlier| !is_new && earlier.namespace == network.namespace)
            .and_then(|earlier| earlier.result.as_ref())
        {
            context.set_network(network, Some(cni::status(result)));
            return Ok(());
        }
        let before = context.network().map(|before| before.namespace);
        let before = before.or(earlier.as_ref().map(|earlier| earlier.namespace.clone()));
        let is_replaced = before.is_some_and(|before| before != network.namespace);
        let enter = |network: OwnNetwork, status| {
            context.set_network(network, status);
            if is_replaced {
                context.restart_running_tasks("Its network had to be made anew");
            }
        };
        let list = match (wanted.mode.as_str(), wanted.mode.strip_prefix("cni/")) {
            ("none", _) => {
                enter(network, None);
                return Ok(());
            }
            ("bridge", _) => settings.bridge(),
            (mode, name) => name
                .and_then(|name| settings.lists().remove(name))
                .ok_or_else(|| format!("this node has no network {mode:?}"))?,
        };
        let job = alloc.job();
        let env = context.environment();
        let own = [
            ("IgnoreUnknown", "true"),
            ("NOMAD_NAMESPACE", job.namespace.as_str()),
            ("NOMAD_JOB_ID", job.id.as_str()),
            ("NOMAD_GROUP_NAME", &alloc.group().name),
            ("NOMAD_ALLOC_ID", &alloc.id.to_string()),
            ("NOMAD_REGION", &job.region),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let given = wanted.cni.as_ref().map(|cni| env.interpolate_labels(&cni.args));
        let fits =
            |name: &str, value: &str| !name.contains([';', '=']) && !value.contains([';', '=']);
        if let Some((name, _)) = given.iter().flatten().find(|(name, value)| !fits(name, value)) {
            return Err(format!("the CNI argument {name:?} cannot hold `;` or `=`"));
        }
        let args = own
            .into_iter()
            .filter(|(name, value)| fits(name, value))
            .chain(given.into_iter().flatten());
        let args =
            args.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(";");
        let mut attachment = Attachment {
            container: alloc.id.to_string(),
            namespace: network.namespace.clone(),
            list,
            args,
            ports: settings.ports(&alloc),
            result: None,
        };
        let save = async |attachment: &Attachment| {
            record
                .write(json!(attachment).to_string(), Ownership::mode(0o600))
                .await
                .map_err(|error| error.to_string())
        };

        let _alone = ONE_AT_A_TIME.lock().await;
        if let Some(half_made) = earlier {
            half_made.delete(&settings.cni_path).await?;
        }
        save(&attachment).await?;
        let result = attachment.add(&settings.cni_path).await?;
        if wanted.mode == "bridge" {
            settings.open_bridge().await?;
        }
        let status = cni::status(attachment.result.insert(result));
        save(&attachment).await?;
        enter(network, Some(status));
        Ok(())
    }
}

fn failure(cause: impl std::fmt::Display) -> String {
    format!("cannot set up the network: {cause}")
}

fn stored(file: &Path) -> Option<Attachment> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

#[async_trait]
impl AllocHook for Networks {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        if context.alloc().group().networks.iter().all(Network::is_host) {
            return Ok(());
        }
        let held = context.driver_network().await.map_err(failure).map_err(HookError::fatal)?;
        self.attach(context, held).await.map_err(failure).map_err(HookError::fatal)
    }

    async fn pre_task_start(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let context = task.alloc_context();
        let Some(current) = context.network().filter(|network| network.holder.is_some()) else {
            return Ok(());
        };
        match context.driver_network().await {
            Ok(held) if held.as_ref() == Some(&current) => Ok(()),
            Ok(held) => {
                self.attach(context, held).await.map_err(failure).map_err(HookError::passing)
            }
            // An engine may leave its containers running while it is away.
            Err(_) if namespace::is_alive(&current.namespace) => Ok(()),
            Err(DriverError::Passing(cause)) => Err(HookError::passing(failure(cause))),
            Err(error) => Err(HookError::fatal(failure(error))),
        }
    }

    async fn postrun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        self.sweep(context.alloc().id, context.dirs()).await
    }

    async fn sweep(&mut self, _: AllocId, dirs: &AllocDirs) -> Result<(), HookError> {
        let private = dirs.root.join(PRIVATE);
        let mut detached = Ok(());
        if let Some(attachment) = stored(&private.join(RECORD_FILE)) {
            let _alone = ONE_AT_A_TIME.lock().await;
            detached = attachment.delete(&self.0.cni_path).await.and_then(|()| {
                std::fs::remove_file(private.join(RECORD_FILE)).map_err(|error| error.to_string())
            });
        }
        let released =
            namespace::release(&private.join(NAMESPACE_FILE)).map_err(|error| error.to_string());
        detached
            .and(released)
            .map_err(|cause| HookError::fatal(format!("cannot take the network down: {cause}")))
    }
}

impl AllocContext {
    /// The host name that its group asks for; empty if none.
    pub fn hostname(&self) -> String {
        self.alloc()
            .group()
            .networks
            .first()
            .map(|network| self.environment().interpolate(&network.hostname))
            .unwrap_or_default()
    }

    /// The name resolution that its group, or else its network, asks for.
    pub fn dns(&self) -> Option<Dns> {
        let mut dns = self
            .alloc()
            .group()
            .networks
            .iter()
            .find_map(|network| network.dns.clone())
            .or_else(|| self.report().network?.dns)?;
        let env = self.environment();
        dns.servers
            .iter_mut()
            .chain(&mut dns.searches)
            .for_each(|text| *text = env.interpolate(text));
        Some(dns)
    }
}

//! Runs containers on a Docker engine.

mod answers;
mod collector;
mod config;
mod container;
mod engine;
mod exec_session;
mod images;
mod isolation;
mod logins;
mod nobody;
mod output;
mod pins;
mod record;
mod request;
mod users;
pub(crate) mod watchdog;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::job::Opaque;
use drover_model::{AllocId, DriverStatus, NodeId};
use reqwest::Method;
use serde_json::{Value, json};

use self::answers::{Created, Inspected};
use self::collector::Collector;
use self::config::{Config, Image, Policy};
use self::container::Container;
use self::engine::{Engine, Refusal};
use self::images::Images;
use self::pins::Pins;
use self::record::Record;
use self::users::Users;
use super::{
    Driver, DriverError, DriverSetup, ExecSession, RunId, Settings, TaskHandle, TaskSpec, status,
    supervised,
};
use crate::supervisor::Supervisor;
use crate::{Account, AllocContext, OwnNetwork, Ownership, Signal};

const ALLOC_LABEL: &str = "com.hashicorp.nomad.alloc_id";
const NODE_LABEL: &str = "drover.node";
/// How often a restarted agent asks an engine that may itself be starting, a second apart.
const ADOPTION_TRIES: u32 = 60;

/// The `docker` driver. Privileged containers and the node's paths and namespaces are off until its settings allow them.
#[derive(Clone, Debug)]
pub struct Docker {
    dir: PathBuf,
    node: NodeId,
    engine: Engine,
    policy: Arc<Policy>,
    images: Images,
    supervisor: Supervisor,
}

impl Docker {
    /// The engine is at the setting `endpoint`, at `DOCKER_HOST`, or else at its usual socket.
    pub fn configured(
        DriverSetup { dir, config, node, agent_dirs: _ }: DriverSetup,
    ) -> Result<Self, DriverError> {
        let (endpoint, policy) = Settings::read("docker", &config, |settings| {
            (settings.text("endpoint"), Arc::new(Policy::read(settings)))
        })?;
        let endpoint = endpoint
            .or_else(|| std::env::var("DOCKER_HOST").ok())
            .unwrap_or_else(|| "unix:///var/run/docker.sock".into());
        let engine = Engine::at(endpoint)
            .map_err(|problem| DriverError::Config(format!("docker: `endpoint` {problem}")))?;
        let collector = policy.image_delay.map(|delay| {
            Arc::new(Collector::new(engine.clone(), dir.join("images.json"), delay.as_duration()))
        });
        Ok(Self {
            dir,
            node,
            images: Images { engine: engine.clone(), policy: Arc::clone(&policy), collector },
            engine,
            policy,
            supervisor: Supervisor::default(),
        })
    }

    /// Sets the supervisor that kills containers at their deadlines. The default is this binary.
    #[must_use]
    pub fn supervisor(self, supervisor: Supervisor) -> Self {
        Self { supervisor, ..self }
    }

    /// Validates a task's `config`, without needing a node.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        Settings::check("docker", config, Config::read)
    }

    fn of_alloc(&self, alloc: AllocId) -> PathBuf {
        self.dir.join(alloc.to_string())
    }

    fn file(&self, run: &RunId) -> PathBuf {
        self.of_alloc(run.alloc).join(format!("{}.{}.json", run.task, run.number))
    }

    /// The allocation's folder here comes first, as the sign that the engine may hold something of it.
    async fn create(
        &self,
        alloc: AllocId,
        name: &str,
        mut body: Value,
    ) -> Result<String, DriverError> {
        std::fs::create_dir_all(self.of_alloc(alloc)).map_err(|error| {
            DriverError::Passing(format!("cannot write in {}: {error}", self.dir.display()))
        })?;
        body["Labels"][ALLOC_LABEL] = json!(alloc);
        body["Labels"][NODE_LABEL] = json!(self.node);
        // The engine takes null for a value in places, so what is unset is left out.
        drover_model::drop_nulls(&mut body);
        let creating = async {
            // An agent may have died between creating one and writing it down.
            if self.engine.inspect(name).await?.is_some_and(|found| {
                found.config.labels.get(NODE_LABEL) == Some(&self.node.to_string())
            }) {
                self.engine.remove(name).await?;
            }
            self.engine
                .ask(Method::POST, &format!("containers/create?name={name}"), Some(&body))
                .await
        };
        let created: Created =
            creating.await.map_err(|refusal| refusal.while_starting("create the container"))?;
        Ok(created.id)
    }

    async fn launch(&self, id: &str) -> Result<Inspected, DriverError> {
        let starting = async {
            self.engine.call(Method::POST, &format!("containers/{id}/start")).await?;
            self.engine.inspect(id).await
        };
        match starting.await {
            Ok(inspected) => Ok(inspected.unwrap_or_default()),
            Err(refusal) => {
                let _is_tried_again_later = self.engine.remove(id).await;
                Err(refusal.while_starting("start the container"))
            }
        }
    }

    fn release_images(&self, alloc: AllocId, task: Option<&str>) {
        self.images.collector.iter().for_each(|collector| collector.release(alloc, task));
    }

    async fn inspect_patiently(&self, id: &str) -> Result<Option<Inspected>, DriverError> {
        for _ in 1..ADOPTION_TRIES {
            match self.engine.inspect(id).await {
                Err(Refusal { status: None, .. }) => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                _ => break,
            }
        }
        self.engine.inspect(id).await.map_err(|refusal| refusal.while_trying("find the container"))
    }
}

fn container_name(run: &RunId) -> String {
    let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"_.-".contains(letter);
    format!("{}-{}", run.task.replace(is_odd, "_"), run.alloc)
}

#[async_trait]
impl Driver for Docker {
    async fn fingerprint(&self) -> DriverStatus {
        self.images.collector.iter().for_each(|collector| collector.start());
        let found = self.engine.describe().await;
        let attributes = found.map_err(|refusal| refusal.message).map(|version| {
            let switches = [
                ("privileged.enabled", self.policy.allows_privileged),
                ("volumes.enabled", self.policy.allows_volumes),
            ];
            let texts = [("version", version.version), ("os_type", version.os)]
                .into_iter()
                .filter_map(|(name, text)| Some((name, text?)));
            texts
                .chain(
                    switches
                        .into_iter()
                        .filter(|(_, is_on)| *is_on)
                        .map(|(name, _)| (name, "true".into())),
                )
                .collect()
        });
        status("docker", attributes.is_ok(), attributes)
    }

    async fn prepare(&self, spec: &TaskSpec) -> Result<(), DriverError> {
        let config = Settings::read("docker", spec.config(), Config::read)?;
        // The start would refuse it too, but only after the pull.
        isolation::check(&config.host, spec.run.alloc, &self.policy)?;
        self.images.ensure(&config.image, &spec.context).await
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let config = Settings::read("docker", spec.config(), Config::read)?;
        let file = self.file(&spec.run);
        let mut record = Record {
            format: Record::FORMAT,
            image: config.image.name.clone(),
            has_terminal: config.container["Tty"] == true,
            advertises_ipv6: config.advertises_ipv6,
            logs: spec.log_files().map(|it| (it.dir, it.task, it.max_files, it.max_file_bytes)),
            ..Record::default()
        };
        let mut pins = Pins::within(self.of_alloc(spec.run.alloc));
        let mut body = request::build(spec, config, &self.policy, &self.engine, &mut pins).await?;
        // The image's user is not known here. It gets the inner folders, and the outer one keeps the node's users out.
        let opened = [(".", 0o700), ("local", 0o777), ("secrets", 0o777)].into_iter().try_for_each(
            |(folder, mode)| Ownership::mode(mode).apply(&spec.context.place(folder)?.folder()?),
        );
        opened.map_err(|error| {
            DriverError::Fatal(format!("cannot prepare the task's folders: {error}"))
        })?;
        let name = container_name(&spec.run);
        nobody::give_own_group(self, spec.run.alloc, &name, &mut body).await?;
        record.id = self.create(spec.run.alloc, &name, body).await?;
        record.write(&file).map_err(|error| {
            DriverError::Passing(format!("cannot write {}: {error}", file.display()))
        })?;
        if let Some(time) = spec.kill_at() {
            // A failure is met again, and told, once the task runs.
            let _ = watchdog::kill_at(
                &self.supervisor,
                Some(time),
                &file,
                &self.engine.endpoint,
                &record.id,
            );
        }
        let inspected = self.launch(&record.id).await?;
        Ok(Arc::new(Container::watch(self, record, file, &inspected)))
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        let Some(record) = Record::read(&self.file(run))? else { return Ok(None) };
        let found = self.inspect_patiently(&record.id).await?.unwrap_or_default();
        if let Some((collector, image)) = self.images.collector.as_ref().zip(found.image.as_ref()) {
            collector.claim(run.alloc, &run.task, image);
        }
        Ok((found.state.status != "created")
            .then(|| Arc::new(Container::watch(self, record, self.file(run), &found)) as _))
    }

    async fn exec(
        &self,
        spec: &TaskSpec,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        let record = Record::read(&self.file(&spec.run))?
            .ok_or_else(|| DriverError::Passing("the task has ended".into()))?;
        exec_session::start(self.engine.clone(), &record.id, words, terminal)
            .await
            .map_err(|refusal| refusal.while_trying("run the command"))
    }

    /// A container that only holds the namespace, since the engine lets others join no other kind.
    async fn own_network(&self, context: &AllocContext) -> Result<Option<OwnNetwork>, DriverError> {
        let alloc = context.alloc();
        let image = Image {
            name: self.policy.infra_image.clone(),
            auth_soft_fail: true,
            ..Image::default()
        };
        let name = format!("nomad_init_{}", alloc.id);
        let known = if self.of_alloc(alloc.id).exists() {
            self.inspect_patiently(&name).await?
        } else {
            None
        };
        let holder = match known.filter(|found| found.state.running == Some(true)) {
            Some(running) => running,
            None => {
                let task = context.task(alloc.group().tasks.first().map_or("", |task| &task.name));
                self.images.ensure_for_good(&image, &task).await?;
                let body = json!({
                    "Image": image.name, "Hostname": context.hostname(),
                    "HostConfig": { "NetworkMode": "none" },
                });
                self.launch(&self.create(alloc.id, &name, body).await?).await?
            }
        };
        Ok(Some(OwnNetwork::new(holder.network.sandbox_key, holder.id)))
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        let Some(record) = Record::read(&self.file(run))? else {
            self.release_images(run.alloc, Some(&run.task));
            return Ok(());
        };
        let removed = self.engine.remove(&record.id).await;
        self.release_images(run.alloc, Some(&run.task));
        removed.map_err(|refusal| refusal.while_trying("remove the container"))?;
        let _mostly_absent = std::fs::remove_file(watchdog::file(&self.file(run)));
        std::fs::remove_file(self.file(run))
            .map_err(|error| DriverError::Passing(error.to_string()))
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        if !self.of_alloc(alloc).exists() {
            self.release_images(alloc, None);
            return Ok(());
        }
        let labels = [format!("{ALLOC_LABEL}={alloc}"), format!("{NODE_LABEL}={}", self.node)];
        let removing = async {
            for id in self.engine.containers(&json!({ "label": labels })).await? {
                self.engine.remove(&id).await?;
            }
            Ok::<(), Refusal>(())
        };
        let removed = removing.await;
        self.release_images(alloc, None);
        removed.map_err(|refusal| refusal.while_trying("remove the allocation's containers"))?;
        pins::sweep(&self.of_alloc(alloc));
        supervised::remove(self.of_alloc(alloc)).await
    }

    fn isolates_files(&self) -> bool {
        true
    }

    fn has_own_users(&self) -> bool {
        true
    }

    async fn account(&self, spec: &TaskSpec) -> Result<Option<Account>, DriverError> {
        let numbers = spec.task.user.split_once(':');
        if let Some((Ok(uid), Ok(gid))) = numbers.map(|(uid, gid)| (uid.parse(), gid.parse())) {
            return Ok(Some(Account { uid, gid, groups: vec![gid] }));
        }
        let Config { image, .. } = Settings::read("docker", spec.config(), Config::read)?;
        // A template or an artifact that is still to come may be what gives the image.
        let is_archive_missing = |file: &String| !spec.dirs.local.join(file).exists();
        if image.name.contains("${") || image.archive.as_ref().is_some_and(is_archive_missing) {
            return Ok(None);
        }
        if self.images.claim(&image.name, &spec.context).await?.is_none() {
            self.prepare(spec).await?;
        }
        let found = self.images.inspect(&image.name).await?.unwrap_or_default();
        let written = match spec.task.user.as_str() {
            "" => found.config.user.as_str(),
            given => given,
        };
        let name = container_name(&spec.run);
        Users::of_image(self, spec.run.alloc, &name, &image.name).await?.account(written).map(Some)
    }

    fn stop_signal(&self) -> Signal {
        Signal::TERMINATE
    }
}

//! What a task needs to talk to Consul: a token, and as a proxy its version of Envoy and its bootstrap file.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{HookError, Ownership, TaskContext, TaskHook, workloads};
use drover_model::job::Provider;
use drover_model::{Secret, ServiceInstance};
use tokio::process::Command;

use super::{Link, sockets, task_token};
use crate::backoff::Backoff;
use crate::secret_file::{SecretFiles, give};

/// For an agent that is too old to say what it supports.
const OLDEST_ENVOY: &str = "1.11.2";
const FIRST_ADMIN_PORT: usize = 19001;
/// How long Consul may take to know the proxy's service.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct MeshTasks {
    link: Arc<Link>,
    files: SecretFiles,
}

fn is_apart(task: &TaskContext) -> bool {
    task.alloc_context().network().is_some()
}

impl MeshTasks {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, files: SecretFiles::default() }
    }

    /// The variables that name the node's certificates for Consul, each with its file.
    fn certificates(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let tls = self.link.agent.tls_settings();
        let own = tls.and_then(|tls| tls.identity.as_ref());
        let files = [
            ("CONSUL_CACERT", tls.and_then(|tls| tls.ca_files.first())),
            ("CONSUL_GRPC_CACERT", self.link.config.consul_grpc_ca_file.as_ref()),
            ("CONSUL_CLIENT_CERT", own.map(|own| &own.0)),
            ("CONSUL_CLIENT_KEY", own.map(|own| &own.1)),
        ];
        files.into_iter().filter_map(|(name, file)| Some((name, file?.as_path())))
    }

    fn switches(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.link.agent.tls_settings().into_iter().flat_map(|tls| {
            [
                ("CONSUL_HTTP_SSL", "true".into()),
                ("CONSUL_HTTP_SSL_VERIFY", (!tls.skip_verify).to_string()),
            ]
        })
    }

    async fn native(
        &mut self,
        task: &TaskContext,
        token: Option<&Secret>,
    ) -> Result<(), HookError> {
        let env = task.environment();
        let address = if is_apart(task) {
            env.interpolate(&format!("unix://${{NOMAD_ALLOC_DIR}}/{}", sockets::HTTP))
        } else {
            self.link.agent.address().to_owned()
        };
        task.set_variable("CONSUL_HTTP_ADDR", &address);
        token.inspect(|token| task.set_variable("CONSUL_HTTP_TOKEN", token.expose()));
        self.switches().for_each(|(name, value)| task.set_variable(name, &value));
        if is_apart(task) && self.link.agent.tls_settings().is_some() {
            task.set_variable("CONSUL_TLS_SERVER_NAME", "localhost");
        }
        let certificates: Vec<_> =
            self.certificates().map(|(name, file)| (name, file.to_owned())).collect();
        for (name, file) in certificates {
            let copy = format!("{}.pem", name.to_lowercase());
            let content = tokio::fs::read(&file).await.map_err(|error| {
                HookError::fatal(format!("cannot read {}: {error}", file.display()))
            })?;
            self.files.give(task, &copy, content).await?;
            task.set_variable(name, &env.interpolate(&format!("${{NOMAD_SECRETS_DIR}}/{copy}")));
        }
        Ok(())
    }

    /// Consul's own program writes it, since only that knows what its version expects of Envoy.
    async fn bootstrap(
        &self,
        task: &TaskContext,
        role: &str,
        instance: &ServiceInstance,
        token: Option<&Secret>,
    ) -> Result<Vec<u8>, HookError> {
        let versions = self.link.sync.describe().await.map_err(HookError::passing)?.envoy_versions;
        task.set_variable(
            "NOMAD_envoy_version",
            versions.first().map_or(OLDEST_ENVOY, String::as_str),
        );
        let (grpc, admin) = if is_apart(task) {
            let position = task
                .alloc_context()
                .alloc()
                .group()
                .tasks
                .iter()
                .position(|known| known.name == task.name());
            (
                format!(
                    "unix://{}alloc/{}",
                    if task.is_isolated() { "/" } else { "../" },
                    sockets::GRPC
                ),
                format!("127.0.0.2:{}", FIRST_ADMIN_PORT + position.unwrap_or(0)),
            )
        } else {
            // Several gateways may share the node's loopback.
            let free = std::net::TcpListener::bind("127.0.0.1:0")
                .and_then(|socket| socket.local_addr())
                .map_err(HookError::passing)?;
            (self.link.grpc_address().await.map_err(HookError::passing)?, free.to_string())
        };
        let (mut command, id) = (
            Command::new("consul"),
            format!("{}{}", instance.id, if role == "proxy" { "-sidecar-proxy" } else { "" }),
        );
        command.args([
            "connect",
            "envoy",
            "-bootstrap",
            "-proxy-id",
            &id,
            "-http-addr",
            self.link.agent.address(),
            "-grpc-addr",
            &grpc,
            "-admin-bind",
            &admin,
        ]);
        command.args((role != "proxy").then_some(["-gateway", role]).into_iter().flatten());
        // The token goes into the task's file, so it must never be the agent's own.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(self.certificates())
            .envs(self.switches())
            .envs(token.map(|token| ("CONSUL_HTTP_TOKEN", token.expose())));
        command
            .env("CONSUL_NAMESPACE", &instance.service.namespace)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let (mut backoff, mut problem) = (Backoff::default(), "it has not answered".to_owned());
        let record = task.private_place("envoy-bootstrap");
        let trying = async {
            loop {
                let _shows_in_the_next_step = self.link.sync.flush().await;
                let output = command.output().await.map_err(|error| {
                    HookError::fatal(format!(
                        "cannot run `consul`, which writes Envoy's bootstrap file: {error}"
                    ))
                })?;
                if output.status.success() {
                    task.set_variable(
                        &format!("NOMAD_ENVOY_ADMIN_ADDR_{}", instance.service.name),
                        &admin,
                    );
                    return record
                        .write(output.stdout.clone(), Ownership::mode(0o600))
                        .await
                        .map(|()| output.stdout)
                        .map_err(HookError::fatal);
                }
                // During a restart its service is withdrawn until the task runs again, so Consul cannot say.
                if let Ok(Some(earlier)) = record.read(1 << 20).await {
                    return Ok(earlier);
                }
                problem = String::from_utf8_lossy(&output.stderr).trim().to_owned();
                let say = |message| task.say("Consul", message);
                backoff.waiting_for("Envoy's bootstrap file", &problem, say).await;
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, trying).await;
        outcome.map_err(|_| {
            HookError::passing(format!("Consul gives no bootstrap file for Envoy: {problem}"))
        })?
    }
}

#[async_trait]
impl TaskHook for MeshTasks {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.files = SecretFiles::default();
        let (context, alloc, block) =
            (task.alloc_context(), task.alloc_context().alloc(), task.task());
        let namespace = alloc.job().consul_namespace_of(alloc.group(), Some(task.name()));
        if !namespace.is_empty() {
            task.set_variable("CONSUL_NAMESPACE", namespace);
        }
        if let Some(token) = task_token(task)
            .await
            .filter(|_| block.consul.is_some() || alloc.group().consul.is_some())
        {
            ["CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"]
                .into_iter()
                .for_each(|name| task.set_variable(name, token.expose()));
            self.files.give(task, "consul_token", token.expose()).await?;
        }
        let Some((role, name)) =
            block.kind.strip_prefix("connect-").and_then(|kind| kind.split_once(':'))
        else {
            return Ok(());
        };
        let (services, name) = (
            workloads(context, None)?.remove(&Provider::Consul).unwrap_or_default().services,
            context.environment().interpolate(name),
        );
        let instance = services
            .iter()
            .find(|one| one.service.name == name && one.service.connect.is_some())
            .ok_or_else(|| {
                HookError::fatal(format!("the group has no service {name:?} with `connect`"))
            })?;
        let token = self.link.tokens.of_service(alloc.id, "", &instance.service);
        if let Some(token) = &token {
            self.files.give(task, "si_token", token.expose()).await?;
        }
        match role {
            "native" => self.native(task, token.as_ref()).await,
            _ if task.is_running() => Ok(()),
            _ => {
                give(
                    task,
                    "envoy_bootstrap.json",
                    self.bootstrap(task, role, instance, token.as_ref()).await?,
                )
                .await
            }
        }
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.files = SecretFiles::default();
        Ok(())
    }
}

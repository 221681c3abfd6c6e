//! What a task needs to talk to Consul: a token, and as a part of the mesh its certificates or its bootstrap file.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use drover_alloc_runner::{HookError, TaskContext, TaskHook, workloads};
use drover_model::Secret;
use drover_model::job::Provider;

use super::{Link, envoy, sockets, task_token};
use crate::secret_file::{SecretFiles, give};

pub(super) struct MeshTasks {
    link: Arc<Link>,
    files: SecretFiles,
}

pub(super) fn is_apart(task: &TaskContext) -> bool {
    task.alloc_context().network().is_some()
}

/// The text of all `files`, since each of Consul's variables names only one.
pub(super) async fn joined(files: &[PathBuf]) -> Result<Vec<u8>, HookError> {
    let mut texts = Vec::new();
    for file in files {
        texts.push(tokio::fs::read(file).await.map_err(|error| {
            HookError::fatal(format!("cannot read {}: {error}", file.display()))
        })?);
    }
    Ok(texts.join(&b'\n'))
}

impl Link {
    /// The variables that name the node's certificates for HTTPS, each with its files.
    pub(super) fn certificates(&self) -> Vec<(&'static str, &[PathBuf])> {
        let Some(tls) = self.agent.tls_settings() else { return Vec::new() };
        let mut all = vec![("CONSUL_CACERT", &tls.ca_files[..])];
        if let Some((chain, key)) = &tls.identity {
            all.push(("CONSUL_CLIENT_CERT", std::slice::from_ref(chain)));
            all.push(("CONSUL_CLIENT_KEY", std::slice::from_ref(key)));
        }
        all.retain(|(_, files)| !files.is_empty());
        all
    }

    pub(super) fn switches(&self) -> [(&'static str, String); 2] {
        let tls = self.agent.tls_settings();
        [
            ("CONSUL_HTTP_SSL", tls.is_some().to_string()),
            ("CONSUL_HTTP_SSL_VERIFY", tls.is_none_or(|tls| !tls.skip_verify).to_string()),
        ]
    }
}

impl MeshTasks {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, files: SecretFiles::default() }
    }

    async fn native(
        &mut self,
        task: &TaskContext,
        token: Option<&Secret>,
    ) -> Result<(), HookError> {
        let env = task.environment();
        let address = if is_apart(task) {
            task.set_variable("CONSUL_TLS_SERVER_NAME", "localhost");
            env.interpolate(&format!("unix://${{NOMAD_ALLOC_DIR}}/{}", sockets::HTTP))
        } else {
            self.link.agent.address().to_owned()
        };
        task.set_variable("CONSUL_HTTP_ADDR", &address);
        token.inspect(|token| task.set_variable("CONSUL_HTTP_TOKEN", token.expose()));
        self.link.switches().iter().for_each(|(name, value)| task.set_variable(name, value));
        let mut certificates = self.link.certificates();
        let of_grpc = self.link.config.consul_grpc_ca_file.as_slice();
        certificates.extend((!of_grpc.is_empty()).then_some(("CONSUL_GRPC_CACERT", of_grpc)));
        for (name, files) in certificates {
            let copy = format!("{}.pem", name.to_lowercase());
            self.files.give(task, &copy, joined(files).await?).await?;
            task.set_variable(name, &env.interpolate(&format!("${{NOMAD_SECRETS_DIR}}/{copy}")));
        }
        Ok(())
    }
}

#[async_trait]
impl TaskHook for MeshTasks {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        self.files = SecretFiles::default();
        let context = task.alloc_context();
        let alloc = task.alloc_context().alloc();
        let block = task.task();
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
        let services =
            workloads(context, None)?.remove(&Provider::Consul).unwrap_or_default().services;
        let name = context.environment().interpolate(name);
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
                let text = envoy::bootstrap(&self.link, task, role, instance, token.as_ref());
                give(task, "envoy_bootstrap.json", text.await?).await
            }
        }
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.files = SecretFiles::default();
        Ok(())
    }
}

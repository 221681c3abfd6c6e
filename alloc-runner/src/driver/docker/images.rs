//! Pulling and loading images.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE;
use drover_model::TaskEventKind;
use reqwest::{Method, RequestBuilder};

use super::answers::{ImageInfo, PullProgress, decode};
use super::collector::Collector;
use super::config::{Image, Policy};
use super::engine::Engine;
use super::logins;
use crate::{DriverError, TaskContext};

const PROGRESS_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(super) struct Images {
    pub(super) engine: Engine,
    pub(super) policy: Arc<Policy>,
    /// `None` if images are never removed.
    pub(super) collector: Option<Arc<Collector>>,
}

/// The repository, and the tag or digest.
fn split(name: &str) -> (&str, &str) {
    name.split_once('@')
        .or(name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')))
        .unwrap_or((name, "latest"))
}

fn is_always_fetched(image: &Image) -> bool {
    image.force_pull || split(&image.name).1 == "latest"
}

impl Images {
    /// What the engine says of an image, if it has it.
    pub(super) async fn inspect(&self, name: &str) -> Result<Option<ImageInfo>, DriverError> {
        // It becomes a part of paths in the engine's API.
        let is_odd =
            |letter: char| !letter.is_ascii_alphanumeric() && !"._-/:@+[]".contains(letter);
        // An empty tag would pull all that the repository has.
        if name.contains(is_odd) || name.contains("..") || split(name).1.is_empty() {
            return Err(DriverError::Config(format!("docker: {name:?} cannot name an image")));
        }
        match self.engine.ask(Method::GET, &format!("images/{name}/json"), None).await {
            Ok(found) => Ok(Some(found)),
            Err(refusal) if refusal.is_not_found() => Ok(None),
            Err(refusal) => Err(refusal.while_trying(&format!("look for image {name}"))),
        }
    }

    /// Like `inspect`, and also keeps the image from being collected while `task` uses it.
    pub(super) async fn claim(
        &self,
        name: &str,
        task: &TaskContext,
    ) -> Result<Option<ImageInfo>, DriverError> {
        let Some(collector) = &self.collector else { return self.inspect(name).await };
        let _paused = collector.pause().await;
        let found = self.inspect(name).await?;
        if let Some(found) = &found {
            collector.claim(task.alloc_context().alloc().id, task.name(), &found.id);
        }
        Ok(found)
    }

    /// Gets the image of `task`, which is collected once no task needs it.
    pub(super) async fn ensure(
        &self,
        image: &Image,
        task: &TaskContext,
    ) -> Result<(), DriverError> {
        if self.claim(&image.name, task).await?.is_some() && !is_always_fetched(image) {
            return Ok(());
        }
        let Some(collector) = &self.collector else { return self.fetch(image, task).await };
        let before = collector.present().await;
        self.fetch(image, task).await?;
        match (self.claim(&image.name, task).await?, before) {
            (Some(found), Ok(before)) => collector.note_fetched(&found, &before),
            (Some(_), Err(refusal)) => {
                let name = &image.name;
                tracing::warn!(%refusal, "cannot list the engine's images, so {name} will stay");
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// Gets an image that is never collected.
    pub(super) async fn ensure_for_good(
        &self,
        image: &Image,
        task: &TaskContext,
    ) -> Result<(), DriverError> {
        if self.inspect(&image.name).await?.is_some() && !is_always_fetched(image) {
            return Ok(());
        }
        self.fetch(image, task).await
    }

    async fn fetch(&self, image: &Image, task: &TaskContext) -> Result<(), DriverError> {
        let name = &image.name;
        let timeout = image.timeout.unwrap_or(self.policy.pull_timeout);
        let fetching = async {
            match &image.archive {
                Some(file) => self.load(file, task).await,
                None => self.pull(image, task).await,
            }
        };
        tokio::time::timeout(timeout.as_duration(), fetching).await.map_err(|_| {
            DriverError::Passing(format!(
                "cannot get image {name} within its `image_pull_timeout` of {timeout}"
            ))
        })?
    }

    async fn load(&self, file: &str, task: &TaskContext) -> Result<(), DriverError> {
        let what = format!("load the image in local/{file}");
        let archive =
            task.alloc_context().files().open(&format!("{}/local/{file}", task.name())).await;
        let archive =
            archive.map_err(|error| DriverError::Fatal(format!("cannot {what}: {error}")))?;
        self.follow(self.engine.request(Method::POST, "images/load").body(archive), &what, task)
            .await
    }

    async fn pull(&self, image: &Image, task: &TaskContext) -> Result<(), DriverError> {
        let (repository, tag) = split(&image.name);
        let what = format!("pull image {}", image.name);
        let auth = match image.auth.clone().filter(|auth| auth["username"].is_string()) {
            Some(given) => Some(given),
            None => logins::stored(&self.policy, repository).await.or_else(|cause| {
                if image.auth_soft_fail {
                    Ok(None)
                } else {
                    Err(DriverError::Fatal(format!("cannot find the login to {what}: {cause}")))
                }
            })?,
        };
        task.emit(TaskEventKind::Driver(format!("Downloading image {}", image.name).into()));
        let request = self
            .engine
            .request(Method::POST, "images/create")
            .query(&[("fromImage", repository), ("tag", tag)]);
        self.follow(
            auth.into_iter().fold(request, |request, auth| {
                request.header("x-registry-auth", BASE64_URL_SAFE.encode(auth.to_string()))
            }),
            &what,
            task,
        )
        .await
    }

    /// Reads the engine's lines of progress, any of which may be an error.
    async fn follow(
        &self,
        request: RequestBuilder,
        what: &str,
        task: &TaskContext,
    ) -> Result<(), DriverError> {
        let mut response =
            self.engine.send(request).await.map_err(|refusal| refusal.while_trying(what))?;
        let mut pending = Vec::new();
        let mut layers = HashMap::new();
        let mut told = Instant::now();
        let mut is_open = true;
        while is_open {
            let bytes = response.chunk().await;
            let bytes = bytes.map_err(|error| self.engine.lost(&error).while_trying(what))?;
            is_open = bytes.is_some();
            // The last line need not be ended.
            pending.extend(bytes.as_deref().unwrap_or(b"\n"));
            let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            for line in serde_json::Deserializer::from_slice(pending.drain(..whole).as_slice())
                .into_iter()
                .map_while(Result::ok)
                .filter_map(|line| decode::<PullProgress>(line).ok())
            {
                if let Some(error) = line.error_detail.message.or(line.error) {
                    return Err(DriverError::Passing(format!("cannot {what}: {error}")));
                } else if line.status == "Downloading" {
                    layers.insert(line.id, [line.detail.current, line.detail.total]);
                }
            }
            if told.elapsed() > PROGRESS_EVERY {
                let [done, all] = [0, 1]
                    .map(|part| layers.values().map(|layer| layer[part].max(0)).sum::<i64>() >> 20);
                task.emit(TaskEventKind::Driver(
                    format!("Docker image pull progress: {done} of {all} MiB").into(),
                ));
                told = Instant::now();
            }
        }
        Ok(())
    }
}

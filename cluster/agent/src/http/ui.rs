//! Serving the pages of `drover-web`.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use drover_jobspec::{Diff, JobSpec, Parser};
use drover_model::{Job, Timestamp};
use drover_rpc::calls::JobPlan;
use drover_rpc::{Options, Permission, Request, Response, Route};
use drover_web::{self as web, Host, Site};
use serde_json::Value;

use super::body::{self, Body};
use super::reply::{Refusal, Reply};
use super::request::{Api, Verb};
use super::router::Router;
use super::routes::job_submission::{aside, plan_diff, valid_job};
use crate::agent::Parts;
use crate::{AgentConfig, UiSettings};

pub(super) fn add(router: &mut Router) {
    for page in web::pages() {
        let verb = if page.verb == web::Verb::Get { Verb::Get } else { Verb::Put };
        let web::Page { pattern, is_public, .. } = page;
        let route = router.on(verb, pattern, move |api| {
            let answer = page.answer(api);
            async { answer.await.map(Reply::from).map_err(Refusal::from) }
        });
        if is_public {
            route.public();
        }
    }
}

/// What a browser is shown of `refusal`.
pub(super) fn refuse(config: &AgentConfig, refusal: Refusal) -> Reply {
    let page = web::refuse(&site(config), refusal.into());
    page.map_or_else(|failure| Refusal::from(failure).into(), Reply::from)
}

fn site(config: &AgentConfig) -> Site {
    let UiSettings { label, label_color, label_background, consul_url, vault_url } =
        config.ui.clone().unwrap_or_default();
    let region = config.region.clone();
    Site { region, acl: config.acl, label, label_color, label_background, consul_url, vault_url }
}

impl From<web::Reply> for Reply {
    fn from(web::Reply { status, headers, body }: web::Reply) -> Self {
        let reply = Self::bytes("text/html; charset=utf-8", body).status(status);
        headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value))
    }
}

impl From<web::Refusal> for Refusal {
    fn from(web::Refusal(status, why): web::Refusal) -> Self {
        Self(status, why)
    }
}

impl From<Refusal> for web::Refusal {
    fn from(Refusal(status, why): Refusal) -> Self {
        Self(status, why)
    }
}

#[async_trait]
impl Host for Api {
    fn site(&self) -> Site {
        site(&self.parts.config)
    }

    fn trust(&self) -> String {
        trust(&self.parts)
    }

    fn text(&self, name: &str) -> Option<&str> {
        Api::text(self, name)
    }

    fn part(&self, name: &str) -> &str {
        Api::part(self, name)
    }

    fn options(&self) -> &Options {
        &self.options
    }

    async fn body(&self) -> Result<Bytes, web::Refusal> {
        Ok(body::collect(self.take_body()?, self.parts.config.max_body_bytes).await?)
    }

    async fn require(&self, permission: Permission) -> Result<(), web::Refusal> {
        Ok(Api::require(self, permission).await?)
    }

    async fn exchange(
        &self,
        route: Route,
        permission: Permission,
        request: &(dyn Fn() -> Request + Sync),
    ) -> Result<Response, web::Refusal> {
        Ok(Api::exchange(self, route, permission, request).await?)
    }

    async fn check(&self, parser: Parser, source: String) -> Result<JobSpec, web::Refusal> {
        let checked = aside(move || parser.check("job", &source)).await.map_err(Refusal::from)?;
        Ok(checked.map_err(Refusal::invalid)?.0)
    }

    fn job_of(&self, body: Value) -> Result<(Arc<Job>, Options), web::Refusal> {
        let (job, _, options) = valid_job(self, &mut Body(body), None)?;
        Ok((job, options))
    }

    fn diff(&self, plan: &JobPlan) -> Diff {
        plan_diff(plan)
    }
}

fn trust(parts: &Parts) -> String {
    match parts.certificates.current() {
        _ if parts.config.rpc_upgrade_mode => {
            "This agent also talks to agents without a certificate, since rpc_upgrade_mode is on."
                .into()
        }
        Some(issued) => format!(
            "Agents know each other by certificates that the cluster issues and renews; this agent's is valid for another {}. To add a machine, run: cluster operator join-secret show",
            (issued.expires() - Timestamp::now()).rounded()
        ),
        None if parts.config.secure_rpc => {
            "Agents know each other by your own certificates.".into()
        }
        None => "Agents do not authenticate each other.".into(),
    }
}

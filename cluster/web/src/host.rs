//! What the page needs of the agent that serves it.

use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use drover_jobspec::{Diff, JobSpec, Parser};
use drover_model::Job;
use drover_rpc::calls::JobPlan;
use drover_rpc::{Answer, Call, Options, Permission, Request, Response, Route};
use http::StatusCode;
use serde_json::Value;

/// Why a page is not shown: its status, and the reason.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(crate) fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{what} not found"))
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}

/// The settings for the header and layout that all pages share.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// The agent's region.
    pub region: String,
    /// Whether there is access control to sign in to.
    pub acl: bool,
    /// A few words at the top, such as `Production`.
    pub label: String,
    /// The colour of the label's text, as CSS writes it.
    pub label_color: Option<String>,
    /// The label's background colour.
    pub label_background: Option<String>,
    /// Where Consul's own web page is.
    pub consul_url: Option<String>,
    /// Where Vault's own web page is.
    pub vault_url: Option<String>,
}

/// One request for a page, and the agent that it has reached.
#[async_trait]
pub trait Host: Send + Sync {
    /// The settings for the page's header and layout.
    fn site(&self) -> Site;

    /// A sentence on how this agent and the others authenticate each other.
    fn trust(&self) -> String;

    /// A parameter of the query, unless it is empty.
    fn text(&self, name: &str) -> Option<&str>;

    /// The part of the path that the route calls `name`.
    fn part(&self, name: &str) -> &str;

    /// The caller's credential and region, for the calls that are made on its behalf.
    fn options(&self) -> &Options;

    /// The request's body.
    async fn body(&self) -> Result<Bytes, Refusal>;

    /// Refuses a caller that lacks `permission`.
    async fn require(&self, permission: Permission) -> Result<(), Refusal>;

    /// Makes an RPC. `request` builds it, and may be called again for a retry.
    async fn exchange(
        &self,
        route: Route,
        permission: Permission,
        request: &(dyn Fn() -> Request + Sync),
    ) -> Result<Response, Refusal>;

    /// Reads a job file, on a thread that no other request waits for.
    async fn check(&self, parser: Parser, source: String) -> Result<JobSpec, Refusal>;

    /// Validates the job in a registration's `body`. Returns it with the options for its region.
    fn job_of(&self, body: Value) -> Result<(Arc<Job>, Options), Refusal>;

    /// What a plan changes in its job, with what that does to each group's allocations.
    fn diff(&self, plan: &JobPlan) -> Diff;
}

pub(crate) type Api = dyn Host;

impl Api {
    pub(crate) async fn ask_with<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Answer<C::Reply>, Refusal> {
        let request = || Request::new(call.clone(), options.clone());
        let response = self.exchange(call.route(), call.permission(), &request).await?;
        response.into_answer::<C>().map_err(Refusal::internal)
    }

    pub(crate) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Refusal> {
        Ok(self.ask_with(call, self.options().clone()).await?.reply)
    }

    /// Parses the path part `name` as an id. A malformed id is a 404.
    pub(crate) fn id<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        self.part(name).parse().map_err(|_| Refusal::not_found(name))
    }
}

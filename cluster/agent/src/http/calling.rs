//! The calls that a request makes, and whether its caller has been authorised.

use std::sync::atomic::Ordering;

use drover_client::Client;
use drover_model::Index;
use drover_rpc::calls::Authorise;
use drover_rpc::{
    Answer, Call, ErrorKind, Items, Options, Peer, Permission, Request, Response, Route, Upload,
};

use super::reply::Refusal;
use super::request::Api;
use crate::agent::Parts;

impl Api {
    /// Whether what this agent answers by itself needs a server's consent.
    pub(super) fn is_guarded(&self) -> bool {
        let Parts { config, client, .. } = &*self.parts;
        config.acl
            || config.server.as_ref().is_some_and(|server| server.audit_log.is_some())
            || client.as_ref().is_some_and(Client::is_guarded)
    }

    /// For a route that makes no call of its own to a server.
    pub(super) async fn require(&self, permission: Permission) -> Result<(), Refusal> {
        if self.is_guarded() || permission == Permission::Identified {
            // This agent is of its own region, whichever the request names.
            let mut options = self.options.clone();
            options.region = None;
            self.parts.servers.ask(Authorise::new(permission.clone()), options).await?;
        }
        self.is_authorised.fetch_or(permission != Permission::Identified, Ordering::Relaxed);
        Ok(())
    }

    /// So that a route that has forgotten to ask answers only management tokens.
    pub(super) async fn ensure_authorised(&self) -> Result<(), Refusal> {
        if self.is_authorised.load(Ordering::Relaxed) {
            Ok(())
        } else {
            self.require(Permission::Management).await
        }
    }

    /// A node answers for its own allocations. Unguarded, it does so even while no server can be reached.
    async fn peer(&self, route: Route, permission: Permission) -> Result<Peer, Refusal> {
        let is_own = |client: &&Client| {
            matches!(route, Route::Alloc(alloc) if client.has(alloc))
                || route == Route::Node(client.id())
        };
        match self.parts.client.as_ref().filter(is_own) {
            Some(client) => self.require(permission).await.map(|()| client.peer()),
            None => {
                // The call fails unless it is allowed.
                self.is_authorised.fetch_or(permission != Permission::Public, Ordering::Relaxed);
                Ok(self.parts.servers.clone())
            }
        }
    }

    pub(super) async fn send<C: Call>(
        &self,
        call: C,
        upload: Option<Upload>,
    ) -> Result<Response, Refusal> {
        let peer = self.peer(call.route(), call.permission()).await?;
        Ok(peer.send(Request::new(call, self.options.clone()).with_upload(upload)).await?)
    }

    pub(super) async fn ask<C: Call>(&self, call: C) -> Result<Answer<C::Reply>, Refusal> {
        self.ask_with(call, self.options.clone()).await
    }

    pub(super) async fn ask_with<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Answer<C::Reply>, Refusal> {
        let request = || Request::new(call.clone(), options.clone());
        Ok(self.exchange(call.route(), call.permission(), &request).await?.into_answer::<C>()?)
    }

    pub(super) async fn exchange(
        &self,
        route: Route,
        permission: Permission,
        request: &(dyn Fn() -> Request + Sync),
    ) -> Result<Response, Refusal> {
        let peer = self.peer(route, permission).await?;
        // A client's server may just have died. The request id keeps a write from counting twice.
        let may_retry = self.parts.server.is_none()
            && matches!(route, Route::Read | Route::Write | Route::Global | Route::Leader);
        let response = match peer.send(request()).await {
            Err(error) if may_retry && error.kind() == ErrorKind::Unreachable => {
                peer.send(request()).await?
            }
            response => response?,
        };
        if response.is_large() {
            self.step_aside().await;
        }
        Ok(response)
    }

    pub(super) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Refusal> {
        Ok(self.ask(call).await?.reply)
    }

    /// A read beside the one that the request is for, which does not wait.
    pub(super) async fn look_up<C: Call>(&self, call: C) -> Result<C::Reply, Refusal> {
        let mut options = self.options.clone();
        options.after = Index(0);
        Ok(self.ask_with(call, options).await?.reply)
    }

    pub(super) async fn stream<C: Call>(&self, call: C) -> Result<Items<C::Reply>, Refusal> {
        Ok(self
            .peer(call.route(), call.permission())
            .await?
            .stream(call, self.options.clone())
            .await?)
    }
}

//! Following a server's log.

use std::sync::Arc;

use drover_rpc::calls::FollowLog;
use drover_rpc::{CallError, LogTap, Member, Request, Response};

use crate::ServerConfig;
use crate::cluster::Directory;
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};

uses! {
    struct LogStream { config: Arc<ServerConfig>, directory: Arc<Directory> }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(LogStream::follow);
}

impl LogStream {
    async fn follow(
        self,
        mut call: FollowLog,
        CallContext { mut options, .. }: CallContext,
    ) -> Result<Response, CallError> {
        let Some(name) = call.server.take().filter(|name| name != "leader") else {
            return Ok(Response::many(LogTap::follow(&call.level)?));
        };
        let members = self.directory.members();
        let is_named = |member: &&Member| {
            member.full_name() == name
                || member.card.id.to_string() == name
                || (member.card.name == name && member.card.region == self.config.region)
        };
        let card = &members
            .iter()
            .find(is_named)
            .ok_or_else(|| CallError::not_found(format!("no server is called {name:?}")))?
            .card;
        options.region = Some(card.region.clone());
        options.hops = options.hops.saturating_add(1);
        self.directory
            .connect(&card.rpc_address, &card.region)
            .await?
            .send(Request::new(call, options))
            .await
    }
}

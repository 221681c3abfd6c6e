//! Following a server's log.

use std::sync::Arc;

use drover_rpc::calls::FollowLog;
use drover_rpc::{CallError, LogTap, Member, Request, Response};

use crate::pipeline::{Asked, Endpoints};
use crate::server::Core;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.raw(follow);
}

async fn follow(
    core: Arc<Core>,
    mut call: FollowLog,
    Asked { mut options, .. }: Asked,
) -> Result<Response, CallError> {
    let Some(name) = call.server.take().filter(|name| name != "leader") else {
        return Ok(Response::many(LogTap::follow(&call.level)?));
    };
    let members = core.directory.members();
    let is_named = |member: &&Member| {
        member.full_name() == name
            || member.card.id.to_string() == name
            || (member.card.name == name && member.card.region == core.config.region)
    };
    let card = &members
        .iter()
        .find(is_named)
        .ok_or_else(|| CallError::not_found(format!("no server is called {name:?}")))?
        .card;
    (options.region, options.hops) = (Some(card.region.clone()), options.hops.saturating_add(1));
    core.directory
        .connect(&card.rpc_address, &card.region)
        .await?
        .send(Request::new(call, options))
        .await
}

//! The servers of all regions.

use askama::Template;
use drover_rpc::{Member, MemberStatus, calls};

use super::page;
use crate::router::Router;
use crate::router::Verb::Get;

#[derive(Template)]
#[template(path = "servers.html")]
struct Servers {
    members: Vec<Member>,
    /// The RPC address of this region's leader, or why there is none.
    leader: Result<String, String>,
    /// How this agent and the others authenticate each other.
    trust: String,
}

impl Servers {
    fn status(member: &Member) -> &'static str {
        match member.status {
            MemberStatus::Alive => "alive",
            MemberStatus::Left => "left",
            MemberStatus::Failed => "failed",
        }
    }

    fn leads(&self, member: &Member) -> bool {
        member.is_alive() && self.leader.as_ref() == Ok(&member.card.rpc_address)
    }
}

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/servers", |api| async move {
        let members = api.call(calls::ListMembers::new()).await?.members;
        // This page is most needed when there is no leader to wait for.
        let mut options = api.options().clone();
        options.stale = true;
        let leader = api
            .ask_with(calls::GetLeader::new(), options)
            .await
            .map(|answer| answer.reply)
            .map_err(|refusal| refusal.1);
        let servers = Servers { members, leader, trust: api.trust() };
        page::show(&api.site(), "servers", "Servers", &servers)
    });
}

//! The servers of all regions.

use askama::Template;
use drover_model::Timestamp;
use drover_rpc::{Member, MemberStatus, calls};

use super::page;
use crate::agent::Parts;
use crate::http::request::Verb::Get;
use crate::http::router::Router;

#[derive(Template)]
#[template(path = "servers.html")]
struct Servers {
    members: Vec<Member>,
    /// The RPC address of this region's leader, or why there is none.
    leader: Result<String, String>,
    /// How this agent and the others know each other.
    trust: String,
}

impl Servers {
    fn status(member: &Member) -> &'static str {
        match member.status {
            MemberStatus::Alive => "alive",
            MemberStatus::Left => "left",
            _ => "failed",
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
        let mut options = api.options.clone();
        options.stale = true;
        let leader = api
            .ask_with(calls::GetLeader::new(), options)
            .await
            .map(|answer| answer.reply)
            .map_err(|refusal| refusal.1);
        let servers = Servers { members, leader, trust: trust(&api.parts) };
        page::show(&api.parts.config, "servers", "Servers", &servers)
    });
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

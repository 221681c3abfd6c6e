//! `init`.

use anyhow::{Context, Result, bail};
use clap::Args;
use drover_model::Secret;
use serde_json::json;

use super::installed::Installed;
use super::machine::{Machine, Role};
use crate::commands::join_secret::show_lines;
use crate::profile::{Profile, Slot};
use crate::show::{self, say};
use crate::target::Target;

#[derive(Args)]
pub(in crate::commands) struct Init {
    #[command(flatten)]
    machine: Machine,
}

impl Init {
    pub(in crate::commands) async fn run(self, target: &Target) -> Result<u8> {
        super::set_usual_umask();
        let region = target.region.as_deref();
        // Before anything is started: without a place for the token there would be no way in.
        Slot::Current.path()?;
        let _one_at_a_time = self.machine.lock()?;
        let installed = self.machine.installed(true, region)?;
        let mut agent =
            installed.map_or_else(|| self.machine.install(&Role::Founder, region), Ok)?;
        let secret = agent.config.join_secret.clone();
        match agent.config.has_joined() {
            true => agent.start(None).await?,
            false => agent.found().await?,
        }
        if secret.is_some_and(|secret| !agent.has_secret(&secret)) {
            show::complain(format_args!(
                "Warning: the cluster keeps its join secret, which is not the one given; `operator join-secret rotate` changes it"
            ));
        }
        let profile = sign_in(&agent, target.given_token()).await?;
        say!("==> The cluster is ready. Try `cluster node status`, or `cluster ui -authenticate`.");
        show_lines(&profile.client().get("operator/join-secret").json().await?);
        Ok(0)
    }
}

/// Finds a token that works, or makes the first, and keeps it for this user's command line.
async fn sign_in(agent: &Installed, given: Option<Secret>) -> Result<Profile> {
    let with = |token| Profile { token: Some(token), ..agent.profile() };
    let saved = [Slot::Current, Slot::Pending].map(|slot| Profile::read(slot).ok().flatten());
    let saved =
        saved.into_iter().flatten().filter(|saved| saved.ca_cert == agent.profile().ca_cert);
    for token in saved.filter_map(|saved| saved.token).chain(given) {
        let profile = with(token);
        match profile.client().get("operator/join-secret").bytes().await {
            Ok(_) => return profile.make_current().map(|()| profile),
            Err(error) if error.status() == Some(403) => {}
            Err(error) => return Err(error.into()),
        }
    }
    // Kept before it counts, so that no crash in between can lose the only management token.
    let profile = with(Secret::random(&mut rand::rng()));
    profile.write(Slot::Pending)?;
    let body = json!({ "BootstrapSecret": profile.token });
    match agent.profile().client().put("acl/bootstrap", body).bytes().await {
        Err(error) if error.status() == Some(400) => {
            Slot::Pending.clear()?;
            bail!(
                "the cluster runs, and this user has no management token of it. Run this again with one in NOMAD_TOKEN, or see `cluster acl bootstrap` if all are lost"
            )
        }
        outcome => outcome.context("cannot make the first token")?,
    };
    profile.make_current().map(|()| profile)
}

//! A server as its cluster's certificate authority: for itself, and for the clients that ask.

use std::sync::{Arc, Mutex};

use drover_model::Secret;
use drover_rpc::calls::{self, Introduce, Introduction, RotationStep};
use drover_rpc::{
    Authority, CallError, CertificateRequest, Grant, JoinSecret, Refusal, Registrar, Tls,
};
use drover_state::Store;

use super::Storage;
use super::join_secrets::JoinSecrets;
use super::upgrade;
use crate::cluster::Directory;
use crate::parts::Failure;
use crate::parts::uses;
use crate::server::lock;
use crate::{ServerConfig, ServerError};

pub(crate) struct Certificates {
    tls: Tls,
    current: Mutex<Arc<Current>>,
    /// Held while the secrets change.
    changing: tokio::sync::Mutex<()>,
    /// Held by the leader for a whole rotation.
    pub(crate) rotating: tokio::sync::Mutex<()>,
}

struct Current {
    secrets: JoinSecrets,
    authority: Authority,
}

impl Certificates {
    /// `None` if the operator gives the certificates, or none are called for. It sets `config.tls`.
    pub(crate) fn open(
        config: &mut ServerConfig,
        storage: &Storage,
    ) -> Result<Option<Self>, ServerError> {
        if config.tls.is_none() && (config.acl.is_some() || config.join_secret.is_some()) {
            config.tls = Some(Tls::issued_by_cluster(false));
        }
        let Some(tls) = config.tls.clone().filter(|tls| tls.issued().is_some()) else {
            return match config.join_secret {
                Some(_) => Err(ServerError::Settings(
                    "a join secret has no use beside certificates of your own".into(),
                )),
                None => Ok(None),
            };
        };
        let stored = config.data_dir.as_deref().map(JoinSecrets::read).transpose()?.flatten();
        if stored.is_none() {
            upgrade::check_nobody_is_cut_off(config, storage)?;
        }
        let secrets = JoinSecrets::at_start(stored.clone(), config.join_secret.as_ref());
        let current = Current::new(secrets)?;
        current.certify(&tls, config)?;
        if let Some(folder) = &config.data_dir
            && stored.as_ref() != Some(&current.secrets)
        {
            current.secrets.save(folder)?;
        }
        Ok(Some(Self {
            tls,
            current: Mutex::new(Arc::new(current)),
            changing: tokio::sync::Mutex::default(),
            rotating: tokio::sync::Mutex::default(),
        }))
    }

    fn current(&self) -> Arc<Current> {
        Arc::clone(&lock(&self.current))
    }

    pub(crate) fn secrets(&self) -> Result<calls::JoinSecrets, CallError> {
        let current = self.current();
        let for_servers = &current.secrets.current.secret;
        let for_clients = for_servers.for_clients().map_err(CallError::internal)?;
        Ok(calls::JoinSecrets {
            server_secret: Secret::new(for_servers.expose()),
            client_secret: Secret::new(for_clients.expose()),
            authority: current.authority.certificate().to_owned(),
        })
    }

    pub(crate) fn introduction(&self) -> Introduction {
        let current = self.current();
        let mut introduction = Introduction {
            secret_digest: current.secrets.current.secret.digest(),
            ..Introduction::default()
        };
        introduction.cross_certificates.clone_from(&current.secrets.current.cross_certificates);
        introduction
    }

    pub(crate) async fn step(
        &self,
        issuer: &Issuer,
        secret: JoinSecret,
        step: RotationStep,
    ) -> Result<(), CallError> {
        self.change(issuer, |secrets| secrets.step(secret, step)).await.map(drop)
    }

    /// Stores the change, and then acts on it with a new certificate. Returns whether there was one.
    async fn change(
        &self,
        issuer: &Issuer,
        change: impl FnOnce(&mut JoinSecrets) -> Result<(), CallError>,
    ) -> Result<bool, CallError> {
        let _changing = self.changing.lock().await;
        let mut secrets = self.current().secrets.clone();
        change(&mut secrets)?;
        let has_changed = secrets != self.current().secrets;
        let next = Arc::new(Current::new(secrets).map_err(CallError::internal)?);
        // No await between these steps, so a cancelled call cannot leave them half done.
        if let Some(folder) = issuer.config.data_dir.as_ref().filter(|_| has_changed) {
            next.secrets.save(folder).map_err(CallError::internal)?;
        }
        next.certify(&self.tls, &issuer.config).map_err(CallError::internal)?;
        if next.secrets.trusted().count() < self.current().secrets.trusted().count() {
            tracing::info!("the join secret has been rotated");
            self.tls.end_connections();
        }
        *lock(&self.current) = next;
        let (keys, allows_plain) = gossip_keys(&issuer.config, Some(self));
        issuer.directory.gossip.rekey(&keys, allows_plain).await;
        Ok(has_changed)
    }
}

impl Current {
    fn new(secrets: JoinSecrets) -> Result<Self, ServerError> {
        let authority = Authority::of(&secrets.current.secret).map_err(ServerError::settings)?;
        Ok(Self { secrets, authority })
    }

    /// Gives this server a new key and certificate.
    fn certify(&self, tls: &Tls, config: &ServerConfig) -> Result<(), ServerError> {
        let ServerConfig { region, certificate_hosts, certificate_ttl, .. } = config;
        let issued = self.authority.issue_for_server(region, certificate_hosts, *certificate_ttl);
        let mut issued = issued.map_err(ServerError::settings)?;
        issued.chain += &self.secrets.current.cross_certificates.concat();
        for other in self.secrets.trusted().skip(1) {
            issued.authorities +=
                Authority::of(other).map_err(ServerError::settings)?.certificate();
        }
        tls.install(&issued).map_err(ServerError::settings)
    }
}

/// The keys for gossip, and whether it is spoken in plain text too.
pub(crate) fn gossip_keys(
    config: &ServerConfig,
    certificates: Option<&Certificates>,
) -> (Vec<Secret>, bool) {
    match (&config.gossip_key, certificates) {
        (Some(key), _) => (vec![key.clone()], false),
        (None, Some(certificates)) => {
            let keys =
                certificates.current().secrets.trusted().map(JoinSecret::gossip_key).collect();
            (keys, config.rpc_upgrade_mode)
        }
        (None, None) => (Vec::new(), true),
    }
}

uses! {
    /// Issues and renews certificates.
    pub(crate) struct Issuer {
        config: Arc<ServerConfig>,
        store: Store,
        directory: Arc<Directory>,
        certificates: Option<Arc<Certificates>>,
        failure: Failure,
    }
}

impl Issuer {
    pub(crate) fn certificates(&self) -> Result<&Certificates, CallError> {
        self.certificates.as_deref().ok_or_else(|| {
        CallError::invalid(format!(
            "{} has no join secret: it uses certificates of your own, or has neither `acl` nor `tls`",
            self.config.name
        ))
    })
    }
}

impl Registrar for Issuer {
    fn register(&self, application: &CertificateRequest) -> Result<Grant, Refusal> {
        let current = self.certificates().map_err(Refusal::new)?.current();
        let state = self.store.snapshot();
        if application.region() != self.config.region {
            return Err(Refusal::new(format!("it is a server of region {:?}", self.config.region)));
        } else if let Some(secret) = state.revoked_node_secret(application.node()) {
            return Err(application.refuse_as_purged(secret));
        }
        application.grant(
            state.node_secret(application.node()),
            &current.authority,
            &current.secrets.current.cross_certificates.concat(),
            self.config.certificate_ttl,
        )
    }
}

impl Issuer {
    /// Renews this server's own certificate.
    pub(crate) async fn keep_certified(self) {
        let Some(certificates) = &self.certificates else { return };
        let Some(issued) = certificates.tls.issued() else { return };
        loop {
            let Some(credentials) = issued.borrow().clone() else { return };
            credentials.until_due().await;
            match certificates.change(&self, |_| Ok(())).await {
                Ok(_) => tracing::info!("this server's certificate has been renewed"),
                Err(error) => return self.failure.report(ServerError::Internal(error.to_string())),
            }
        }
    }

    /// A server that joins after a rotation gets the cross-certificates from one that took part in it.
    pub(crate) async fn fetch_cross_certificates(self) {
        let Some(certificates) = &self.certificates else { return };
        let mut members = self.directory.gossip.members();
        while certificates.introduction().cross_certificates.is_empty()
            && members.changed().await.is_ok()
        {
            let others = self.directory.others();
            let mut have_all_answered = !others.is_empty();
            for card in others {
                let asking = async {
                    let peer = self.directory.connect(&card.rpc_address, &card.region).await?;
                    peer.call(Introduce::new()).await
                };
                let Ok(theirs) = asking.await else {
                    have_all_answered = false;
                    continue;
                };
                let adopt = |secrets: &mut JoinSecrets| {
                    if secrets.current.secret.digest() == theirs.secret_digest {
                        secrets.current.cross_certificates.clone_from(&theirs.cross_certificates);
                    }
                    Ok(())
                };
                if !theirs.cross_certificates.is_empty()
                    && certificates.change(&self, adopt).await.is_ok_and(|has_changed| has_changed)
                {
                    return;
                }
            }
            if have_all_answered {
                return;
            }
        }
    }
}

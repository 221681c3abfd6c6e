//! Whether a caller may make a call.

use std::sync::Arc;
use std::time::Duration;

use drover_model::acl::{Capability, Rights, Scope};
use drover_model::{Namespace, NodeId, Timestamp};
use drover_rpc::calls::{GetLeader, RegisterNode};
use drover_rpc::{Call, CallError, Context, Credential, ErrorKind, Options, Permission, Role};
use drover_state::{State, Store, Topic};

use super::caller::{Caller, Who};
use super::{Pending, Pipeline};
use crate::ServerConfig;

/// How long a server that may lag tries to learn what the leader knows.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Checks that only the first server can make, since later ones see that server as the caller.
pub(super) fn check_origin(permission: &Permission, context: &Context) -> Result<(), CallError> {
    match (permission, &context.origin.role) {
        (Permission::Server | Permission::Federated, Role::Client) => {
            Err(CallError::denied("only a server's certificate may make this call"))
        }
        (Permission::Server, _) if context.options.region.is_some() => {
            Err(CallError::denied("this call is not passed on"))
        }
        _ => Ok(()),
    }
}

impl Pipeline {
    /// A certificate that the cluster has issued speaks for one node, until that is purged.
    pub(super) fn check_certificate(&self, options: &Options) -> Result<(), CallError> {
        let Some(node) = options.certified else { return Ok(()) };
        if self.store.snapshot().is_node_revoked(node) {
            let message =
                format!("node {node} has been purged, and its certificate no longer works");
            return Err(CallError::new(ErrorKind::Removed, message));
        }
        match options.credential {
            Credential::Node(claimed, _) if claimed != node => {
                Err(CallError::denied("the certificate is that of another node"))
            }
            _ => Ok(()),
        }
    }

    /// An agent that has `acl` must not become an open door to a server that lacks it.
    pub(super) fn check_acl_is_on(
        &self,
        permission: &Permission,
        options: &Options,
    ) -> Result<(), CallError> {
        let relies_on_acl = options.via.as_ref().is_some_and(|via| via.relies_on_acl);
        if relies_on_acl && self.config.acl.is_none() && *permission != Permission::Public {
            return Err(CallError::denied(format!(
                "the agent serves the network under access control, which the server {} lacks; give that `acl {{ enabled = true }}` too",
                self.config.name
            )));
        }
        Ok(())
    }
}

pub(super) fn is_node(state: &State, node: NodeId, credential: &Credential) -> bool {
    matches!(credential, Credential::Node(id, secret) if *id == node && state.is_node_secret(node, secret))
}

impl Pipeline {
    /// The caller, if it may make the call. A follower that is in doubt first catches up with the leader.
    pub(super) async fn check(
        &self,
        call: &dyn Pending,
        credential: &Credential,
    ) -> Result<Caller, CallError> {
        let state = self.store.snapshot();
        let permission = call.permission();
        let verdict = decide(&self.config, &state, call.name(), permission, credential);
        let is_in_doubt = verdict.is_err()
            || matches!(permission, Permission::OfAlloc(id, _) if state.alloc(*id).is_none());
        if !is_in_doubt || self.log.leader().is_none_or(|leader| leader == self.directory.id) {
            return verdict;
        }
        let _goes_by_what_it_has = tokio::time::timeout(CATCH_UP, self.catch_up()).await;
        decide(&self.config, &self.store.snapshot(), call.name(), permission, credential)
    }

    async fn catch_up(&self) -> Result<(), CallError> {
        let index = self.own.peer().ask(GetLeader::new(), Options::default()).await?.meta.index;
        // No topic wakes for a write that changed nothing, which may be the leader's last.
        while self.store.snapshot().index() < index {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

pub(super) fn decide(
    config: &ServerConfig,
    state: &State,
    call: &str,
    permission: &Permission,
    credential: &Credential,
) -> Result<Caller, CallError> {
    match *permission {
        Permission::Public | Permission::Server | Permission::Federated => {
            Ok(Caller::nobody(Who::Anonymous))
        }
        Permission::OwnNode(node) if !matches!(credential, Credential::Node(id, _) if *id == node) => {
            Err(CallError::denied("only a node itself may make this call"))
        }
        // Applying a registration fixes or checks the secret.
        Permission::OwnNode(node)
            if is_node(state, node, credential) || call == RegisterNode::NAME =>
        {
            Ok(Caller::nobody(Who::Node(node)))
        }
        Permission::OwnNode(node) if state.node(node).is_none() => {
            Err(CallError::not_found(format!("node {node} not found")))
        }
        Permission::OwnNode(_) => Err(CallError::denied("that is not the node's secret")),
        _ => {
            let caller = Caller::new(config, state, Who::of(state, credential))?;
            caller.require(state, permission).map(|()| caller)
        }
    }
}

impl Caller {
    /// Fails, naming what is missing, unless the caller has `permission`.
    pub(crate) fn require(&self, state: &State, permission: &Permission) -> Result<(), CallError> {
        let rights = &self.rights;
        let within = |namespace: Option<&Namespace>,
                      allows: &dyn Fn(&Rights, &Namespace) -> bool| {
            match namespace {
                Some(namespace) => allows(rights, namespace),
                None => state.namespaces().any(|known| allows(rights, &known.name)),
            }
        };
        let has = |namespace: Option<&Namespace>, capability: Capability| {
            within(namespace, &|rights, namespace| rights.in_namespace(namespace, capability))
        };
        // A record that is not there and one that the caller may not see get the same answer.
        let has_record = |kind: &str, namespace: Option<&Namespace>, capability: Capability| {
            let is_allowed = match namespace {
                Some(namespace) => rights.in_namespace(namespace, capability),
                None => {
                    state.namespaces().all(|known| rights.in_namespace(&known.name, capability))
                }
            };
            if !is_allowed && capability == Capability::ReadJob && has(None, capability) {
                return Err(CallError::not_found(format!("{kind} not found")));
            }
            Ok(is_allowed)
        };
        let is_allowed = match permission {
            Permission::All(parts) => {
                return parts.iter().try_for_each(|part| self.require(state, part));
            }
            Permission::Identified => matches!(self.who, Who::Token(_) | Who::Task { .. }),
            Permission::Replacement(replacement, previous) => {
                state.alloc(*replacement).is_some_and(|replacement| {
                    matches!(self.who, Who::Node(node) if node == replacement.node_id)
                        && replacement.history().previous == Some(*previous)
                        && replacement.group().ephemeral_disk.migrate
                })
            }
            _ if rights.is_management() => true,
            Permission::Public | Permission::Anyone => true,
            Permission::Over(scope, capability) => rights.allows(scope, *capability),
            Permission::Listing(namespace, capability) => has(namespace.as_ref(), *capability),
            Permission::Services(namespace) => within(namespace.as_ref(), &Rights::reads_services),
            Permission::Within(namespace) => rights.sees_namespace(namespace),
            Permission::ReadQuota(name) => {
                rights.allows(&Scope::Quotas, Capability::Read)
                    || state.quota_namespaces(name).any(|it| rights.sees_namespace(it))
            }
            Permission::OfJob(job, capability) => has(Some(&job.namespace), *capability),
            Permission::OfAlloc(id, capability) => {
                let namespace = state.alloc(*id).map(|alloc| &alloc.job().namespace);
                has_record("alloc", namespace, *capability)?
            }
            Permission::OfEval(id, capability) => {
                has_record("eval", state.eval(*id).map(|eval| &eval.job.namespace), *capability)?
            }
            Permission::OfDeployment(id, capability) => {
                let namespace = state.deployment(*id).map(|found| &found.job.namespace);
                has_record("deployment", namespace, *capability)?
            }
            Permission::Management
            | Permission::OwnNode(_)
            | Permission::Server
            | Permission::Federated => false,
        };
        match self.who {
            _ if is_allowed => Ok(()),
            Who::Anonymous => {
                Err(CallError::denied(format!("the request has no token, and needs {permission}")))
            }
            _ => Err(CallError::denied(format!("the request needs {permission}"))),
        }
    }

    /// Resolves the caller again in `state`, and fails if it no longer has `permission`.
    pub(crate) fn again(
        &self,
        config: &ServerConfig,
        state: &State,
        permission: &Permission,
    ) -> Result<Self, CallError> {
        let caller = Self::new(config, state, Ok(self.who.clone()))?;
        caller.require(state, permission).map(|()| caller)
    }

    /// Waits until the caller loses `permission`, and returns the reason.
    pub(super) async fn until_revoked(
        self,
        config: Arc<ServerConfig>,
        store: Store,
        permission: Permission,
    ) -> CallError {
        let own = match self.who {
            Who::Task { alloc, .. } => Topic::Alloc(alloc),
            _ => Topic::Access,
        };
        loop {
            let state = store.snapshot();
            if let Err(refusal) = self.again(&config, &state, &permission) {
                return refusal;
            }
            // Not the state's own index, which is below every topic's until a cluster has formed.
            let [access_seen, own_seen] = [&Topic::Access, &own].map(|topic| state.index_of(topic));
            let left = self.who.expires(&state).map(|end| (end - Timestamp::now()).as_duration());
            drop(state);
            tokio::select! {
                _ = store.changed(&Topic::Access, access_seen) => {}
                _ = store.changed(&own, own_seen) => {}
                () = tokio::time::sleep(left.unwrap_or_default()), if left.is_some() => {}
            }
        }
    }
}

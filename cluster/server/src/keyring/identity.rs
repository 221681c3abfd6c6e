//! Workload identities: RS256 JWTs that name a task.

use drover_model::acl::TaskName;
use drover_model::job::{Identity, Service};
use drover_model::{AllocId, Allocation, Node, RequestId, Secret, Timestamp};
use drover_rpc::CallError;
use drover_rpc::calls::{SignIdentity, SignedIdentity};
use drover_state::State;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::ServerConfig;
use crate::keyring::Keyring;
use crate::pipeline::CallContext;
use crate::service_name::Variables;

/// What the cluster itself reads of an identity.
#[derive(Clone, Deserialize)]
pub(crate) struct Claims {
    pub(crate) nomad_allocation_id: AllocId,
    #[serde(default)]
    pub(crate) nomad_task: String,
    pub(crate) exp: Option<i64>,
}

/// Accepts only what is meant for the cluster, so that nobody who is shown an identity can use it here.
pub(crate) fn verify(state: &State, token: &Secret) -> Result<Claims, CallError> {
    let header = jsonwebtoken::decode_header(token.expose())
        .map_err(|_| CallError::denied("that is neither a token nor an identity"))?;
    let signer = header.kid.and_then(|id| state.root_key(id.parse().ok()?)?.signer.as_ref());
    let signer =
        signer.ok_or_else(|| CallError::denied("no key of this region has signed the identity"))?;
    let mut rules = Validation::new(Algorithm::RS256);
    rules.set_audience(&[drover_model::job::Identity::OWN_AUDIENCE]);
    rules.set_required_spec_claims(&["aud"]);
    rules.validate_exp = false;
    let verified = jsonwebtoken::decode(
        token.expose(),
        &DecodingKey::from_rsa_raw_components(&signer.modulus, &signer.exponent),
        &rules,
    );
    verified
        .map(|token| token.claims)
        .map_err(|error| CallError::denied(format!("the identity does not hold here: {error}")))
}

impl Keyring {
    /// The claims come from the job in the state, so a node gets only those of what it runs.
    pub(crate) async fn sign(
        self,
        call: SignIdentity,
        _: CallContext,
    ) -> Result<SignedIdentity, CallError> {
        let alloc = crate::endpoints::running_on(&self.store.snapshot(), call.node, call.alloc)?;
        let identity = declared(&alloc, &call.task, &call.name);
        let identity = identity.ok_or_else(|| {
            CallError::invalid(format!("task {:?} has no identity {:?}", call.task, call.name))
        })?;
        let key = self.active_signer().await?;
        let private = key
            .signer
            .as_ref()
            .map(|signer| &signer.private)
            .ok_or_else(|| CallError::internal("the active key has no signer"))?;
        let der = self.obtain(private.key).await?.open(private, &key.id.to_string())?;

        let mut signed = SignedIdentity { issued: Timestamp::now(), ..SignedIdentity::default() };
        signed.expires = (!identity.ttl.is_zero()).then(|| signed.issued + identity.ttl);
        let node = self.store.snapshot().node(call.node).cloned();
        let claims = claims(&self.config, &alloc, node.as_deref(), &call.task, &identity, &signed);
        let header = Header { kid: Some(key.id.to_string()), ..Header::new(Algorithm::RS256) };
        let signing = tokio::task::spawn_blocking(move || {
            jsonwebtoken::encode(&header, &claims, &EncodingKey::from_rsa_der(&der))
        });
        signed.token =
            Secret::new(signing.await.map_err(CallError::internal)?.map_err(CallError::internal)?);
        Ok(signed)
    }
}

fn declared(alloc: &Allocation, task: &str, name: &str) -> Option<Identity> {
    let group = alloc.group();
    let own = alloc.group().task(task);
    if name == Identity::DEFAULT {
        let mut identity = own?.identity.clone().unwrap_or_default();
        identity.name = name.to_owned();
        identity.audience.extend(
            (!identity
                .audience
                .iter()
                .any(|known| known == drover_model::job::Identity::OWN_AUDIENCE))
            .then(|| drover_model::job::Identity::OWN_AUDIENCE.to_owned()),
        );
        return Some(identity);
    }
    let of_services = own
        .map_or(&group.services, |task| &task.services)
        .iter()
        .filter_map(|service| service.identity.as_deref());
    own.into_iter()
        .flat_map(|task| &task.identities)
        .chain(of_services)
        .find(|identity| identity.name == name)
        .cloned()
}

fn claims(
    config: &ServerConfig,
    alloc: &Allocation,
    node: Option<&Node>,
    task: &str,
    identity: &Identity,
    times: &SignedIdentity,
) -> Value {
    let TaskName { job, group, .. } = TaskName::of(alloc, task);
    let now = times.issued.as_secs();
    let own = alloc.group().task(task);
    let services = own.map_or(&alloc.group().services, |task| &task.services);
    let holder = match services.iter().find(|one| one.identity.as_deref() == Some(identity)) {
        Some(Service { name, port, .. }) if own.is_some() => {
            format!("{name}:consul-service_{task}-{name}-{port}")
        }
        Some(Service { name, port, .. }) => format!("{name}:consul-service_{name}-{port}"),
        None if identity.service_name.is_empty() => format!("{task}:{}", identity.name),
        None => format!("{}:{}", identity.service_name, identity.name),
    };
    let service = Variables::of_alloc(alloc, own, node).resolve(&identity.service_name);
    let vault =
        own.and_then(|task| task.vault.as_ref()).filter(|_| identity.name.starts_with("vault_"));
    let mut claims = json!({
        "sub": format!("{}:{}:{}:{group}:{holder}", config.region, job.namespace, job.id),
        "iss": config.oidc_issuer,
        "aud": if let [only] = &identity.audience[..] { json!(only) } else { json!(identity.audience) },
        "iat": now, "nbf": now, "exp": times.expires.map(Timestamp::as_secs),
        "jti": RequestId::random(&mut rand::rng()),
        "nomad_namespace": job.namespace, "nomad_job_id": job.id, "nomad_allocation_id": alloc.id,
        "nomad_task": if service.is_empty() { task } else { "" }, "nomad_service": service,
        "consul_namespace": identity.name.starts_with("consul").then(|| alloc.job().consul_namespace_of(alloc.group(), Some(task))),
        "vault_role": vault.map(|vault| &vault.role),
        "vault_namespace": vault.map(|vault| &vault.namespace),
    });
    claims
        .as_object_mut()
        .into_iter()
        .for_each(|claims| claims.retain(|_, value| !value.is_null() && value != ""));
    claims
}

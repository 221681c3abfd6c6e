//! The routes of a real agent.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use drover_model::{CheckResult, Secret};
use percent_encoding::utf8_percent_encode;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::http::ESCAPED;
use super::{AgentInfo, ConsulAgent, ConsulError, HttpConsul};
use crate::{Checks, Op, Services};

impl HttpConsul {
    /// Writes a configuration entry, such as that of a gateway.
    pub async fn write_entry(&self, entry: &Value, namespace: &str) -> Result<(), ConsulError> {
        let purpose = format!(
            "write the {} entry {}",
            entry["Kind"].as_str().unwrap_or_default(),
            entry["Name"]
        );
        self.call(
            &purpose,
            Method::PUT,
            "config",
            &[("ns", self.usable(namespace).await?)],
            Some(entry),
        )
        .await
        .map(drop)
    }

    /// Exchanges a workload identity for an ACL token. Returns `None` if ACLs are disabled.
    pub async fn login(
        &self,
        method: &str,
        identity: &Secret,
        namespace: &str,
    ) -> Result<Option<Secret>, ConsulError> {
        let body = json!({ "AuthMethod": method, "BearerToken": identity.expose() });
        match self
            .call(
                &format!("log in with the method {method:?}"),
                Method::POST,
                "acl/login",
                &[("ns", self.usable(namespace).await?)],
                Some(&body),
            )
            .await
        {
            Err(ConsulError::Refused { status: 401, answer, .. })
                if answer.contains("ACL support disabled") =>
            {
                Ok(None)
            }
            answer => Ok(self.decode::<Value>(&answer?)?["SecretID"].as_str().map(Secret::new)),
        }
    }

    /// Destroys an ACL token that [`login`](Self::login) returned.
    pub async fn logout(&self, token: Secret) -> Result<(), ConsulError> {
        self.clone()
            .token(token)
            .call("log out", Method::POST, "acl/logout", &[], None)
            .await
            .map(drop)
    }

    /// What `route` lists in all namespaces, and where what is outside the default one is.
    async fn everywhere<T: DeserializeOwned>(
        &self,
        route: &str,
    ) -> Result<(BTreeMap<String, T>, HashMap<String, String>), ConsulError> {
        let mut all = BTreeMap::new();
        let mut places = HashMap::new();
        for namespace in self.all_namespaces().await? {
            let mut found: BTreeMap<String, T> = self.get(route, &namespace).await?;
            places.extend(
                found
                    .keys()
                    .filter(|_| !namespace.is_empty())
                    .map(|id| (id.clone(), namespace.clone())),
            );
            all.append(&mut found);
        }
        Ok((all, places))
    }
}

#[async_trait]
impl ConsulAgent for HttpConsul {
    async fn describe(&self) -> Result<AgentInfo, ConsulError> {
        let own: Value = self.get("agent/self", "").await?;
        let config = &own["Config"];
        let debug = &own["DebugConfig"];
        let text = |key: &str| config[key].as_str().unwrap_or_default().to_owned();
        let open = |port: &Value| u16::try_from(port.as_u64()?).ok().filter(|port| *port > 0);
        let [grpc_plain_port, grpc_tls_port] = [("Plaintext", "GRPCPort"), ("TLS", "GRPCTLSPort")]
            .map(|(name, older)| open(&own["xDS"]["Ports"][name]).or(open(&debug[older])));
        let grpc_port = match self.tls_settings() {
            Some(_) => grpc_tls_port.or(grpc_plain_port),
            None => grpc_plain_port.or(grpc_tls_port),
        };
        let mut envoy_versions: Vec<String> =
            serde_json::from_value(own["xDS"]["SupportedProxies"]["envoy"].clone())
                .unwrap_or_default();
        envoy_versions.sort_by_cached_key(|version| {
            std::cmp::Reverse(
                version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>(),
            )
        });
        // Without the licence, the route for namespaces answers 500.
        let is_enterprise = text("Version").contains("+ent")
            || text("Version").contains("+pro")
            || text("VersionMetadata").contains("ent");
        let namespaces = is_enterprise
            && own["Stats"]["license"]["features"]
                .as_str()
                .is_some_and(|features| features.contains("Namespaces"));
        self.namespaces.known().verdict = Some((namespaces, tokio::time::Instant::now()));
        Ok(AgentInfo {
            version: text("Version"),
            revision: text("Revision"),
            datacenter: text("Datacenter"),
            node_name: text("NodeName"),
            server: config["Server"] == true,
            connect: debug["ConnectEnabled"] == true,
            grpc_port,
            grpc_plain_port,
            grpc_tls_port,
            envoy_versions,
            namespaces,
        })
    }

    async fn services(&self) -> Result<Services, ConsulError> {
        let (all, places) = self.everywhere("agent/services").await?;
        self.namespaces.known().services = places;
        Ok(all)
    }

    async fn checks(&self) -> Result<Checks, ConsulError> {
        let (all, places) = self.everywhere("agent/checks").await?;
        self.namespaces.known().checks = places;
        Ok(all)
    }

    async fn report(&self, result: &CheckResult) -> Result<(), ConsulError> {
        let route = format!("agent/check/update/{}", utf8_percent_encode(&result.id, ESCAPED));
        let body = json!({ "Status": crate::check::word(result.status), "Output": result.output });
        let namespace = self.namespaces.known().checks.get(&result.id).cloned().unwrap_or_default();
        self.call(
            &format!("update check {}", result.id),
            Method::PUT,
            &route,
            &[("ns", &namespace)],
            Some(&body),
        )
        .await
        .map(drop)
    }

    async fn apply(&self, op: &Op) -> Result<(), ConsulError> {
        let removal = |kind, id| format!("{kind}/deregister/{}", utf8_percent_encode(id, ESCAPED));
        let mut caller = self.clone();
        let mut namespace =
            self.namespaces.known().services.get(op.service_id()).cloned().unwrap_or_default();
        let (route, body) = match op {
            Op::Register { service, checks } => {
                namespace = self.usable(&service.namespace).await?.to_owned();
                caller = service.token.iter().cloned().fold(caller, Self::token);
                let checks: Vec<_> =
                    checks.iter().map(|check| with(json!(check), "CheckID", check.id())).collect();
                ("service/register".into(), Some(with(json!(service), "Checks", checks)))
            }
            Op::RegisterCheck { service_id, check } => (
                "check/register".into(),
                Some(with(with(json!(check), "ServiceID", service_id.as_str()), "ID", check.id())),
            ),
            Op::Deregister { service_id } => (removal("service", service_id), None),
            Op::DeregisterCheck { check_id, .. } => (removal("check", check_id), None),
        };
        match caller
            .call(
                &op.to_string(),
                Method::PUT,
                &format!("agent/{route}"),
                &[("ns", &namespace)],
                body.as_ref(),
            )
            .await
        {
            // Older agents with ACLs enabled answer 500 for what they do not have.
            Err(ConsulError::Refused { status, answer, .. })
                if body.is_none() && (status == 404 || answer.starts_with("Unknown ")) =>
            {
                Ok(())
            }
            answer => answer.map(drop),
        }
    }
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

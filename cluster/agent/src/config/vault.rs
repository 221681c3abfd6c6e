//! The `vault` block.

use drover_model::Secret;
use drover_server::VaultConfig;
use drover_vault::Vault;

use super::AgentConfig;
use super::outside::{client_tls, identity};
use crate::hcl1::Section;

fn connect(section: &mut Section<'_>) -> Option<Vault> {
    let mut tls = client_tls(section);
    let address = section.get::<String>("address");
    let namespace = section.get::<String>("namespace");
    section.set("tls_skip_verify", &mut tls.skip_verify);
    section.unsupported(&["tls_server_name"]);
    if section.get::<String>("name").is_some_and(|name| name != "default") {
        section.refuse("name", "must be \"default\": there is only one Vault");
    }
    section.get::<bool>("enabled").filter(|is_on| *is_on)?;
    let client = Vault::new(
        &address
            .or(std::env::var("VAULT_ADDR").ok())
            .unwrap_or("https://vault.service.consul:8200".into()),
        &tls,
    );
    client
        .map(|client| client.within(&namespace.unwrap_or_default()))
        .map_err(|error| section.refuse("enabled", format!("is set, but {error}")))
        .ok()
}

pub(super) fn read(section: &mut Section<'_>, config: &mut AgentConfig) {
    let client = connect(section);
    let default_identity = identity(section, "default_identity");
    let path = section.get::<String>("jwt_auth_backend_path");
    let token = section
        .get::<String>("token")
        .or(std::env::var("VAULT_TOKEN").ok())
        .filter(|token| !token.is_empty());
    let role = section.get::<String>("create_from_role").filter(|role| !role.is_empty());
    let alias = section.get::<String>("create_with_entity_alias");
    let is_open = section.get("allow_unauthenticated");
    let ttl = section.get("task_token_ttl");
    if alias.is_some() && role.is_none() {
        section.refuse("create_with_entity_alias", "needs `create_from_role`");
    }
    if let Some(node) = &mut config.client {
        node.vault.clone_from(&client);
        path.inspect(|path| node.vault_login_path.clone_from(path));
    }
    if let Some((server, client)) = config.server.as_mut().zip(client) {
        if role.is_some() && token.is_none() {
            section.refuse("create_from_role", "needs a `token`, or VAULT_TOKEN");
        }
        let mut vault = VaultConfig::new(
            token.map_or(client.clone(), |token| client.with_token(Secret::new(token))),
        );
        vault.default_identity = default_identity;
        vault.create_from_role = role;
        vault.create_with_entity_alias = alias.unwrap_or_default();
        vault.allow_unauthenticated = is_open.unwrap_or(true);
        vault.task_token_ttl = ttl.unwrap_or(vault.task_token_ttl);
        server.vault = Some(vault);
    }
}

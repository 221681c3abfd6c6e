//! Policies, roles and tokens.

use drover_model::acl::{Policy, Role, Rule, Scope, Token, TokenKind};
use drover_model::{Period, Timestamp};
use drover_rpc::calls::TokenDetails;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Date, OrEmpty, with, with_hash};

fn or_null<T>(list: Vec<T>) -> Option<Vec<T>> {
    Some(list).filter(|list| !list.is_empty())
}

pub(in crate::http) fn policy_stub(policy: &Policy) -> Value {
    let mut view = policy_text(policy);
    view.as_object_mut().and_then(|view| view.remove("Rules"));
    view
}

fn policy_text(policy: &Policy) -> Value {
    with_hash(json!({
        "Name": policy.name, "Description": policy.description, "JobACL": policy.attachment,
        "Rules": policy.source,
        "CreateIndex": policy.create_index, "ModifyIndex": policy.modify_index,
    }))
}

pub(in crate::http) fn policy(policy: &Policy) -> Value {
    with(policy_text(policy), json!({ "RulesJSON": rules(policy) }))
}

/// A rule with a name shows the capabilities that its `policy` stands for, and not that word.
fn rules(policy: &Policy) -> Value {
    let mut namespaces = Vec::new();
    let mut pools = Vec::new();
    let mut volumes = Vec::new();
    let mut view = json!({
        "Raw": policy.source, "Node": null, "Agent": null, "Operator": null, "Plugin": null,
        "Quota": null, "Sentinel": null, "ExtraKeysHCL": null,
    });
    for Rule { scope, capabilities, .. } in policy.all_rules() {
        let words: Vec<&str> = capabilities.iter().map(|it| it.as_str()).collect();
        let named = |name: &str| json!({ "Name": name, "Policy": "", "Capabilities": words });
        let level = ["deny", "write", "read"].into_iter().find(|level| words.contains(level));
        let plain = json!({ "Policy": OrEmpty(level) });
        match scope {
            Scope::Namespace(name) => {
                let paths = variable_rules(policy, name);
                let variables = or_null(paths).map(|paths| json!({ "Paths": paths }));
                namespaces.push(with(named(name), json!({ "Variables": variables })));
            }
            Scope::NodePool(name) => pools.push(named(name)),
            Scope::HostVolume(name) => volumes.push(named(name)),
            Scope::Nodes => view["Node"] = plain,
            Scope::Agents => view["Agent"] = plain,
            Scope::Quotas => view["Quota"] = plain,
            Scope::Operator => view["Operator"] = with(plain, json!({ "Capabilities": words })),
            // Shown with their namespace, above.
            Scope::Variables(..) => {}
        }
    }
    let lists = json!({
        "Namespaces": or_null(namespaces), "NodePools": or_null(pools),
        "HostVolumes": or_null(volumes),
    });
    with(view, lists)
}

fn variable_rules(policy: &Policy, namespace: &str) -> Vec<Value> {
    let view = |rule: &Rule| match &rule.scope {
        Scope::Variables(own, path) if own == namespace => {
            let words: Vec<&str> = rule.capabilities.iter().map(|it| it.as_str()).collect();
            Some(json!({ "PathSpec": path, "Capabilities": words }))
        }
        _ => None,
    };
    policy.rules.iter().filter_map(view).collect()
}

pub(in crate::http) fn role(role: &Role) -> Value {
    let policies: Value = role.policies.iter().map(|name| json!({ "Name": name })).collect();
    with_hash(with(role, json!({ "Policies": policies })))
}

fn token(token: &Token) -> Value {
    let roles = token.roles.iter().map(|id| json!({ "ID": id, "Name": "" }));
    let more = json!({
        "Policies": (token.kind == TokenKind::Client).then_some(&token.policies),
        "Roles": or_null(roles.collect()),
        "CreateTime": Date(token.create_time), "ExpirationTime": token.expires.map(Date),
    });
    with_hash(with(token, more))
}

fn with_secret(view: Value, token: &Token, secret: impl Serialize) -> Value {
    let seconds =
        |end: Timestamp| (end - token.create_time).as_duration().as_secs_f64().round() as u64;
    let life = token.expires.map(|end| Period::from_secs(seconds(end)));
    with(view, json!({ "SecretID": secret, "ExpirationTTL": OrEmpty(life) }))
}

pub(in crate::http) fn token_in_event(found: &Token) -> Value {
    with_secret(token(found), found, "")
}

pub(in crate::http) fn token_details(
    TokenDetails { token: found, secret, roles, .. }: &TokenDetails,
) -> Value {
    let roles = roles.iter().map(|role| json!({ "ID": role.id, "Name": role.name }));
    let view = with(token(found), json!({ "Roles": or_null(roles.collect()) }));
    match secret {
        Some(secret) => with_secret(view, found, secret),
        None => view,
    }
}

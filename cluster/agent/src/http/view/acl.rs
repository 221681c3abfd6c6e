//! Policies, roles and tokens.

use drover_model::acl::{Policy, Role, Token};
use drover_rpc::calls::TokenDetails;
use serde_json::{Value, json};

use super::{Date, with};

fn or_null<T>(list: Vec<T>) -> Option<Vec<T>> {
    Some(list).filter(|list| !list.is_empty())
}

pub(in crate::http) fn policy_stub(policy: &Policy) -> Value {
    json!({
        "Name": policy.name, "Description": policy.description, "JobACL": policy.attachment,
        "CreateIndex": policy.create_index, "ModifyIndex": policy.modify_index,
    })
}

pub(in crate::http) fn policy(policy: &Policy) -> Value {
    with(policy_stub(policy), json!({ "Rules": policy.source }))
}

pub(in crate::http) fn role(role: &Role) -> Value {
    with(
        role,
        json!({
            "Policies": role.policies.iter().map(|name| json!({ "Name": name })).collect::<Value>(),
        }),
    )
}

pub(in crate::http) fn token(token: &Token) -> Value {
    with(
        token,
        json!({
            "Policies": or_null(token.policies.clone()),
            "Roles": or_null(token.roles.iter().map(|id| json!({ "ID": id })).collect()),
            "CreateTime": Date(token.create_time), "ExpirationTime": token.expires.map(Date),
        }),
    )
}

pub(in crate::http) fn token_details(
    TokenDetails { token: found, secret, roles, .. }: &TokenDetails,
) -> Value {
    let view = with(
        token(found),
        json!({
            "Roles": or_null(roles.iter().map(|role| json!({ "ID": role.id, "Name": role.name })).collect()),
        }),
    );
    let life = found.expires.map(|end| {
        drover_model::Period::from_secs(
            (end - found.create_time).as_duration().as_secs_f64().round() as u64,
        )
    });
    with(
        view,
        secret.as_ref().map_or(
            Value::Null,
            |secret| json!({ "SecretID": secret, "ExpirationTTL": super::OrEmpty(life) }),
        ),
    )
}

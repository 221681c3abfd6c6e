//! Policies and roles.

use std::sync::Arc;

use drover_model::acl::{Attachment, Policy, Role};
use drover_rpc::{Answer, Permission, calls};
use serde_json::Value;

use super::indexed;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Delete, Get, Put},
};
use crate::http::router::Router;
use crate::http::view::{acl, job::problems};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/acl/policies", |api| async move { policies(&api, false).await });
    router.on(Get, "/v1/acl/policy/self", |api| async move { policies(&api, true).await });
    router.on(Get, "/v1/acl/policy/:name", |api| async move {
        let call = calls::ListPolicies {
            name: Some(api.part("name").to_owned()),
            ..calls::ListPolicies::new()
        };
        let Answer { reply, meta, .. } = api.ask(call).await?;
        Ok(Reply::found("ACL policy", reply.first().map(|found| acl::policy(found))).meta(meta))
    });
    router.on(Put, "/v1/acl/policy/:name", put_policy);
    router.on(Delete, "/v1/acl/policy/:name", |api| async move {
        api.call(calls::DeletePolicy::new(api.part("name").to_owned())).await.map(indexed)
    });
    router.on(Get, "/v1/acl/roles", |api| async move {
        let Answer { mut reply, meta, .. } = api.ask(calls::ListRoles::new()).await?;
        let prefix = api.text("prefix").unwrap_or_default();
        reply.retain(|role| role.id.to_string().starts_with(prefix));
        Ok(Reply::json(&reply.iter().map(|role| acl::role(role)).collect::<Value>()).meta(meta))
    });
    router.on(Get, "/v1/acl/role/:role", role);
    router.on(Get, "/v1/acl/role/name/:role", role);
    router.on(Put, "/v1/acl/role", put_role);
    router.on(Put, "/v1/acl/role/:role", put_role);
    router.on(Delete, "/v1/acl/role/:role", |api| async move {
        api.call(calls::DeleteRole::new(api.id("role")?)).await.map(indexed)
    });
}

async fn policies(api: &Api, own: bool) -> Answered {
    let call = calls::ListPolicies { own, ..calls::ListPolicies::new() };
    let Answer { mut reply, meta, .. } = api.ask(call).await?;
    let next =
        Paging::of(api)?.cut_named(&mut reply, |policy| &policy.name, acl::policy_stub).await?;
    Ok(next
        .on(Reply::json(&reply.iter().map(|policy| acl::policy_stub(policy)).collect::<Value>()))
        .meta(meta))
}

async fn put_policy(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let mut policy = Policy {
        name: body.agreed("Name", api.part("name"))?,
        description: body.take("Description")?,
        source: body.take("Rules")?,
        ..Policy::default()
    };
    let mut given = body.part("JobACL");
    let namespace: String = given.take("Namespace")?;
    let mut to = Attachment {
        job: given.take("JobID")?,
        group: given.take("Group")?,
        task: given.take("Task")?,
        ..Attachment::default()
    };
    if namespace.is_empty() && to != Attachment::default() {
        return Err(Refusal::invalid("a policy for a job must name its namespace"));
    }
    to.namespace = namespace.as_str().into();
    policy.attachment = (!namespace.is_empty()).then_some(to);
    match crate::policy::parse(&policy.source) {
        Ok(rules) => policy = policy.with_rules(rules),
        Err(found) => {
            api.require(Permission::Management).await?;
            return Err(Refusal::invalid(problems("error", &found)));
        }
    }
    api.call(calls::PutPolicy::new(policy)).await.map(indexed)
}

async fn role(api: Arc<Api>) -> Answered {
    let call = calls::ListRoles { only: Some(api.part("role").to_owned()) };
    let Answer { reply, meta, .. } = api.ask(call).await?;
    Ok(Reply::found("ACL role", reply.first().map(|found| acl::role(found))).meta(meta))
}

async fn put_role(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    let mut role = Role::default();
    let id = body.agreed("ID", api.part("role"))?;
    role.id = if id.is_empty() { role.id } else { id.parse().map_err(Refusal::invalid)? };
    role.name = body.take("Name")?;
    role.description = body.take("Description")?;
    role.policies = body
        .each("Policies")?
        .iter_mut()
        .map(|link| link.required("Name"))
        .collect::<Result<_, _>>()?;
    let stored = api.call(calls::PutRole::new(role)).await?;
    Ok(Reply::json(&acl::role(&stored)).index(stored.modify_index))
}

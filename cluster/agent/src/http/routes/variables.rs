//! Variables and their locks.

use std::sync::Arc;

use drover_model::job::Labels;
use drover_model::{Index, Period, Secret, Variable, VariableKey, VariableLock};
use drover_rpc::Answer;
use drover_rpc::calls::{ChangeVariable, GetVariable, ListVariables, OpenVariable, VariableAction};
use http::StatusCode;
use serde_json::{Value, json};

use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{
    Api,
    Verb::{Delete, Get, Put},
};
use crate::http::router::Router;

const USUAL_LOCK_TIME: Period = Period::from_secs(15);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/vars", |api| async move {
        let mut paging = Paging::of(&api)?;
        let call = ListVariables {
            namespace: api.namespaces(),
            prefix: std::mem::take(&mut paging.listing.prefix),
        };
        let Answer { mut reply, meta, .. } = api.ask(call).await?;
        let next = paging
            .cut_keyed(
                &mut reply,
                |found| format!("{} {}", found.key.namespace, found.key.path),
                view,
            )
            .await?;
        Ok(next
            .on(Reply::list(reply, |found, out| serde_json::to_writer(out, &view(found))))
            .meta(meta))
    });
    router.on(Get, "/v1/var/*path", |api| async move {
        let Answer { reply, meta, .. } = api.ask(GetVariable::new(key(&api)?)).await?;
        Ok(Reply::found("variable", reply.as_ref().map(view)).meta(meta))
    });
    router.on(Put, "/v1/var/*path", put);
    router.on(
        Delete,
        "/v1/var/*path",
        |api| async move { change(&api, VariableAction::Delete).await },
    );
}

fn key(api: &Api) -> Result<VariableKey, Refusal> {
    Ok(VariableKey::new(
        api.namespaces()
            .ok_or_else(|| Refusal::invalid("a variable is in one namespace, not in `*`"))?,
        api.part("path"),
    ))
}

fn view(found: &OpenVariable) -> Value {
    let mut view = json!({
        "Namespace": found.key.namespace, "Path": found.key.path, "CreateIndex": found.create_index,
        "ModifyIndex": found.modify_index, "CreateTime": found.create_time,
        "ModifyTime": found.modify_time,
    });
    found.items.iter().for_each(|items| view["Items"] = json!(items));
    found.lock.iter().for_each(|lock| {
        view["Lock"] = json!({
            "ID": lock.id, "TTL": lock.ttl.to_string(), "LockDelay": lock.delay.to_string(),
        })
    });
    view
}

async fn put(api: Arc<Api>) -> Answered {
    let mut body = api.body().await?;
    // The usual message would quote a value.
    let items: Labels =
        body.take("Items").map_err(|_| Refusal::invalid("`Items` must be an object of strings"))?;
    let warning = Variable::key_warning(&items);
    let items = items.into_iter().map(|(name, value)| (name, Secret::new(value))).collect();
    let mut lock = body.part("Lock");
    let is_locking = !lock.0.is_null();
    let id = lock.take::<Secret>("ID")?;
    let action =
        match [api.flag("lock-acquire")?, api.flag("lock-renew")?, api.flag("lock-release")?] {
            [false, false, false] if is_locking => {
                return Err(Refusal::invalid(
                    "a `Lock` goes with `lock-acquire`, `lock-renew` or `lock-release`",
                ));
            }
            [false, false, false] => VariableAction::Put(items),
            [true, false, false] => VariableAction::Acquire(
                items,
                VariableLock::new(
                    id,
                    lock.period("TTL")?.unwrap_or(USUAL_LOCK_TIME),
                    lock.period("LockDelay")?.unwrap_or(USUAL_LOCK_TIME),
                ),
            ),
            [false, true, false] => VariableAction::Renew(id),
            [false, false, true] => VariableAction::Release(id),
            _ => return Err(Refusal::invalid("a request can do only one thing to a lock")),
        };
    let reply = change(&api, action).await?;
    Ok(warning
        .filter(|text| text.len() < 2048)
        .into_iter()
        .fold(reply, |reply, text| reply.header("x-drover-warning", text)))
}

async fn change(api: &Api, action: VariableAction) -> Answered {
    let call =
        ChangeVariable { key: key(api)?, action, expected_index: api.parse("cas")?.map(Index) };
    let Answer { reply, meta, .. } = api.ask(call).await?;
    let reply = match reply.is_conflict {
        false if api.verb == Delete => Reply::empty().status(StatusCode::NO_CONTENT),
        is_conflict => Reply::json(&view(&reply.variable)).status(if is_conflict {
            StatusCode::CONFLICT
        } else {
            StatusCode::OK
        }),
    };
    Ok(reply.index(meta.index))
}

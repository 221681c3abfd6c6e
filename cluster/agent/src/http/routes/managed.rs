//! The records that operators manage by name, such as namespaces and node pools.

use std::sync::Arc;

use drover_model::{Managed, NamespaceRecord, NodePool, QuotaSpec, tables};
use drover_rpc::Answer;
use drover_rpc::calls::{self, Subject};
use serde_json::{Value, json};

use super::{indexed, quotas};
use crate::http::body::Body;
use crate::http::paging::Paging;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::Api;
use crate::http::request::Verb::{Delete, Get, Put};
use crate::http::router::Router;
use crate::http::view::{to_value, with, with_hash};

/// How a managed table shows in the API.
trait Routes: Managed {
    /// The path of its list.
    const LIST: &str;
    /// The path of one record, with `:name`.
    const ONE: &str;
    /// The paths that take a record. One with `*name` can tell why a name with a slash is wrong.
    const PUT: &[&str] = &[Self::ONE];
    /// The fields that Nomad has and Drover refuses.
    const UNSUPPORTED: &[&str] = &[];
    /// What a 404 calls it.
    const TITLE: &str = Self::NOUN;

    fn view(&self) -> Value {
        to_value(self)
    }

    /// A request's body is the record's own JSON.
    fn from_body(name: String, mut body: Body) -> Result<Self, Refusal> {
        body.record(json!({ "Name": name, "CreateIndex": 0, "ModifyIndex": 0 }))
    }
}

impl Routes for NamespaceRecord {
    const LIST: &str = "/v1/namespaces";
    const ONE: &str = "/v1/namespace/:name";
    const PUT: &[&str] = &["/v1/namespace", "/v1/namespace/*name"];
    const UNSUPPORTED: &[&str] =
        &["NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration"];
    const TITLE: &str = "Namespace";

    fn view(&self) -> Value {
        let absent = json!({
            "Quota": self.quota, "NodePoolConfiguration": null, "VaultConfiguration": null,
            "ConsulConfiguration": null,
        });
        with(with_hash(to_value(self)), absent)
    }
}

impl Routes for QuotaSpec {
    const LIST: &str = "/v1/quotas";
    const ONE: &str = "/v1/quota/:name";
    const PUT: &[&str] = &["/v1/quota", "/v1/quota/*name"];
    const TITLE: &str = "Quota";

    fn view(&self) -> Value {
        quotas::view(self)
    }

    fn from_body(name: String, body: Body) -> Result<Self, Refusal> {
        quotas::read(name, body)
    }
}

impl Routes for NodePool {
    const LIST: &str = "/v1/node/pools";
    const ONE: &str = "/v1/node/pool/:name";
    const PUT: &[&str] = &["/v1/node/pools", "/v1/node/pool/*name"];
    const UNSUPPORTED: &[&str] = &["SchedulerConfiguration"];

    fn view(&self) -> Value {
        let view = match Self::FIXED.contains(&self.name()) {
            true => with(self, json!({ "Hash": null })),
            false => with_hash(to_value(self)),
        };
        with(view, json!({ "SchedulerConfiguration": null, "NodeIdentityTTL": 0 }))
    }
}

async fn list<R: Routes>(api: &Api, answer: Answer<Vec<Arc<R>>>) -> Answered {
    let Answer { mut reply, meta, .. } = answer;
    let next = Paging::of(api)?.cut_named(&mut reply, R::name, R::view).await?;
    Ok(next.on(Reply::json(&reply.iter().map(|found| found.view()).collect::<Value>())).meta(meta))
}

async fn read<R: Routes>(api: &Api) -> Result<R, Refusal> {
    let mut body = api.body().await?;
    body.refuse(R::UNSUPPORTED)?;
    let name = body.agreed("Name", api.part("name"))?;
    R::from_body(name, body)
}

macro_rules! managed_routes {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        pub(super) fn add(router: &mut Router) {$(
            router.on(Get, <$record>::LIST, |api| async move {
                list(&api, api.ask(calls::$list::new()).await?).await
            });
            router.on(Get, <$record>::ONE, |api| async move {
                let name = Some(api.part("name").into());
                let Answer { reply, meta, .. } = api.ask(calls::$list { name }).await?;
                Ok(Reply::found(<$record>::TITLE, reply.first().map(|found| found.view())).meta(meta))
            });
            for path in <$record>::PUT {
                router.on(Put, path, |api| async move {
                    api.call(calls::$put::new(read(&api).await?)).await.map(indexed)
                });
            }
            router.on(Delete, <$record>::ONE, |api| async move {
                api.call(calls::$delete::new(api.part("name").into())).await.map(indexed)
            });
        )*}

        /// What an event shows of a managed record.
        pub(super) fn view(subject: &Subject) -> Option<Value> {
            $(if let Subject::$variant(record) = subject {
                return Some(record.view());
            })*
            None
        }
    };
}

tables!(managed => managed_routes);

//! The table of routes, and what every request goes through.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use drover_rpc::threads::aside_once;
use drover_rpc::{CallError, Permission};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;

use super::reply::{Answered, Refusal};
use super::request::{Api, Entrance, Verb};
use crate::agent::Parts;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let mut router = super::routes::all();
    #[cfg(feature = "ui")]
    super::ui::add(&mut router);
    // `job/ID/summary` is not the job `ID/summary`.
    router.0.sort_by_key(|route| {
        std::cmp::Reverse(
            route.info.pattern.split('/').filter(|part| !part.starts_with([':', '*'])).count(),
        )
    });
    router
});

/// One route of the HTTP API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteInfo {
    /// `GET`, `PUT` or `DELETE`. `POST` counts as `PUT`.
    pub method: &'static str,
    /// Its path, in which `:name` stands for one part and `*name` for one or more.
    pub pattern: &'static str,
    /// Whether it answers anybody, even under access control.
    pub is_public: bool,
}

/// Every route of the HTTP API.
pub fn routes() -> impl Iterator<Item = RouteInfo> {
    ROUTER.0.iter().map(|route| route.info)
}

type Handler = Box<dyn Fn(Arc<Api>) -> BoxFuture<'static, Answered> + Send + Sync>;

pub(super) struct Route {
    info: RouteInfo,
    /// The pattern before its first name and after its last, which rule out most paths quickly.
    start: &'static str,
    end: &'static str,
    verb: Verb,
    handler: Handler,
}

#[derive(Default)]
pub(super) struct Router(Vec<Route>);

impl Route {
    pub(super) fn public(&mut self) {
        self.info.is_public = true;
    }

    /// The named parts of `path`, if it is this route's.
    fn capture(&self, path: &str) -> Option<Vec<(&'static str, String)>> {
        if !path.starts_with(self.start) || !path.ends_with(self.end) {
            return None;
        }
        let mut wanted = self.info.pattern.split('/');
        let mut rest = Some(path);
        let mut named = Vec::new();
        while let Some(part) = wanted.next() {
            let text = rest?;
            let end = match part.starts_with('*') {
                true => wanted.clone().try_fold(text.len(), |end, _| text[..end].rfind('/'))?,
                false => text.find('/').unwrap_or(text.len()),
            };
            match part.strip_prefix([':', '*']) {
                Some(name) if end > 0 => named.push((name, text[..end].to_owned())),
                None if part == &text[..end] => {}
                _ => return None,
            }
            rest = text.get(end + 1..);
        }
        rest.is_none().then_some(named)
    }
}

impl Router {
    pub(super) fn on<F>(
        &mut self,
        verb: Verb,
        pattern: &'static str,
        handler: impl Fn(Arc<Api>) -> F + Send + Sync + 'static,
    ) -> &mut Route
    where
        F: Future<Output = Answered> + Send + 'static,
    {
        let after_names = pattern.rsplit([':', '*']).next().unwrap_or_default();
        self.0.push_mut(Route {
            start: pattern.split([':', '*']).next().unwrap_or_default(),
            end: after_names.trim_start_matches(|letter| letter != '/'),
            verb,
            info: RouteInfo { method: verb.as_str(), pattern, is_public: false },
            handler: Box::new(move |api| handler(api).boxed()),
        })
    }
}

pub(super) async fn answer(
    parts: Arc<Parts>,
    entrance: Entrance,
    request: Request<Incoming>,
) -> Response<UnsyncBoxBody<Bytes, CallError>> {
    let (head, body) = request.into_parts();
    let answered = async {
        let api = Api::new(Arc::clone(&parts), entrance, &head, body)?;
        super::browsers::admit(&api, &head)?;
        route(api).await
    };
    let reply = answered.await.unwrap_or_else(|refusal| {
        match refusal.0.is_server_error() {
            true => tracing::warn!("{} {}: {}", head.method, head.uri.path(), refusal.1),
            false => tracing::debug!("{} {}: {}", head.method, head.uri.path(), refusal.1),
        }
        #[cfg(feature = "ui")]
        if head.uri.path().starts_with("/ui/") && parts.config.ui.is_some() {
            return super::ui::refuse(&parts.config, refusal);
        }
        refusal.into()
    });
    parts
        .config
        .response_headers
        .iter()
        .fold(reply, |reply, (name, value)| reply.header(name, value))
        .0
}

async fn route(mut api: Api) -> Answered {
    if api.entrance == Entrance::Task {
        api.require(Permission::Identified).await.map_err(|Refusal(status, why)| {
            Refusal(
                if status == StatusCode::FORBIDDEN { StatusCode::UNAUTHORIZED } else { status },
                why,
            )
        })?;
    }
    let mut candidates = ROUTER.0.iter().filter(|route| route.verb == api.verb);
    let Some((route, named)) =
        candidates.find_map(|route| Some((route, route.capture(&api.path)?)))
    else {
        return Err(super::routes::refuse_unsupported(&api.path).unwrap_or_else(|| api.no_route()));
    };
    if api.path.starts_with("/v1/acl/") && !api.parts.config.acl && api.parts.server.is_some() {
        return Err(Refusal::invalid("ACL support disabled"));
    }
    if !api.path.starts_with("/v1/") && !api.path.starts_with("/.") && api.parts.config.ui.is_none()
    {
        return Err(Refusal(StatusCode::NOT_FOUND, "the web page is switched off".into()));
    }
    api.named = named;
    // Read first, so that a mistake in them does not refuse a write that has been done.
    let is_pretty = api.flag("pretty")? && !api.flag("follow")?;
    let api = Arc::new(api);
    let reply = aside_once(&api.is_long, (route.handler)(Arc::clone(&api)).as_mut()).await?;
    if !route.info.is_public {
        api.ensure_authorised().await?;
    }
    Ok(if is_pretty { reply.pretty() } else { reply })
}

//! The table from a call's name to what answers it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_model::Period;
use drover_rpc::calls::Written;
use drover_rpc::{
    Call, CallError, ErrorKind, Options, Origin, Payload, Permission, Request, Response, Route,
    Upload,
};
use drover_state::{Applied, Command, State, Store, Topic};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Caller, authorise};
use crate::ServerConfig;
use crate::log::Log;
use crate::parts::{Core, Part, uses};
use drover_model::acl::Capability;

const USUAL_WAIT: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

type Answering = BoxFuture<'static, Result<Response, CallError>>;
type Answer<C> = Arc<dyn Fn(&Arc<Core>, C, CallContext) -> Answering + Send + Sync>;
type Decode = Box<dyn Fn(Payload) -> Result<Box<dyn Pending>, CallError> + Send + Sync>;

/// What comes with a call that has been authorised.
pub(crate) struct CallContext {
    pub(crate) options: Options,
    pub(crate) origin: Origin,
    pub(crate) upload: Option<Upload>,
    pub(crate) caller: Caller,
}

impl CallContext {
    /// Runs the blocking query's wait, then returns the state and the caller's current rights.
    pub(crate) async fn wait<C: Call>(
        self,
        config: &ServerConfig,
        store: &Store,
        call: &C,
        topic: &Topic,
    ) -> Result<(Arc<State>, Caller), CallError> {
        let Options { after, wait, credential, .. } = &self.options;
        let patience = wait
            .filter(|wait| !wait.is_zero())
            .map_or(USUAL_WAIT, Period::as_duration)
            .min(LONGEST_WAIT);
        if after.0 == 0 {
            return Ok((store.snapshot(), self.caller));
        }
        let state = tokio::time::timeout(patience, store.changed(topic, *after))
            .await
            .unwrap_or_else(|_| store.snapshot());
        let caller = authorise::decide(config, &state, C::NAME, &call.permission(), credential)?;
        Ok((state, caller))
    }
}

/// A call of any type that has been read, and can be answered or passed on any number of times.
pub(super) trait Pending: Send + Sync {
    fn name(&self) -> &'static str;
    fn as_any(&self) -> &dyn Any;
    fn route(&self) -> Route;
    fn permission(&self) -> &Permission;
    fn request(&self, options: Options) -> Request;
    fn answer(&self, core: &Arc<Core>, context: CallContext) -> Answering;

    /// Whether it is to change anything.
    fn is_write(&self) -> bool {
        match self.route() {
            Route::Write | Route::Global => true,
            Route::Read | Route::Leader => false,
            Route::AnyServer | Route::Alloc(_) | Route::Node(_) => allows_change(self.permission()),
        }
    }
}

fn allows_change(permission: &Permission) -> bool {
    use Capability::{AllocExec, AllocLifecycle, CollectAlloc, Write};
    match permission {
        Permission::All(parts) => parts.iter().any(allows_change),
        Permission::Over(_, Write)
        | Permission::OfAlloc(_, AllocExec | AllocLifecycle | CollectAlloc) => true,
        _ => false,
    }
}

struct Decoded<C> {
    call: C,
    /// Each step asks for it, so it is worked out once.
    permission: Permission,
    answer: Answer<C>,
}

impl<C: Call> Pending for Decoded<C> {
    fn name(&self) -> &'static str {
        C::NAME
    }

    fn as_any(&self) -> &dyn Any {
        &self.call
    }

    fn route(&self) -> Route {
        self.call.route()
    }

    fn permission(&self) -> &Permission {
        &self.permission
    }

    fn request(&self, options: Options) -> Request {
        Request::new(self.call.clone(), options)
    }

    fn answer(&self, core: &Arc<Core>, context: CallContext) -> Answering {
        (self.answer)(core, self.call.clone(), context)
    }
}

uses! {
    struct Reader { config: Arc<ServerConfig>, store: Store }
}

#[derive(Default)]
pub(crate) struct Endpoints(HashMap<&'static str, Decode>);

impl Endpoints {
    pub(super) fn decode(
        &self,
        name: &str,
        payload: Payload,
    ) -> Result<Box<dyn Pending>, CallError> {
        let unknown = || {
            CallError::new(
                ErrorKind::Unsupported,
                format!("this server does not know the call {name:?}; is it older?"),
            )
        };
        self.0.get(name).ok_or_else(unknown)?(payload)
    }

    /// A call whose answer is a stream, or sets its own index. It is given the parts that it names.
    pub(crate) fn raw<P: Part, C: Call, F>(
        &mut self,
        answer: impl Fn(P, C, CallContext) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Response, CallError>> + Send + 'static,
    {
        let answer: Answer<C> =
            Arc::new(move |core, call, context| answer(P::of(core), call, context).boxed());
        self.0.insert(
            C::NAME,
            Box::new(move |payload| {
                let call = payload.into_value::<C>()?;
                let permission = call.permission();
                let answer = Arc::clone(&answer);
                Ok(Box::new(Decoded { call, permission, answer }))
            }),
        );
    }

    pub(crate) fn on<P: Part, C: Call, F>(
        &mut self,
        answer: impl Fn(P, C, CallContext) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<C::Reply, CallError>> + Send + 'static,
    {
        self.raw(move |parts, call, context| {
            answer(parts, call, context).map(|reply| reply.map(Response::one))
        });
    }

    /// A read of the state, which can wait for a change in its `topic`.
    pub(crate) fn read<C: Call>(
        &mut self,
        topic: fn(&C) -> Topic,
        read: fn(&State, C) -> Result<C::Reply, CallError>,
    ) {
        self.watch(topic, move |state, call, _| read(state, call));
    }

    /// Like [`Self::read`], for a call whose answer depends on the caller.
    pub(crate) fn watch<C: Call>(
        &mut self,
        topic: fn(&C) -> Topic,
        read: impl Fn(&State, C, &Caller) -> Result<C::Reply, CallError> + Copy + Send + Sync + 'static,
    ) {
        self.watch_with_config(topic, move |_, state, call, caller| read(state, call, caller));
    }

    /// Like [`Self::watch`], for a call whose answer also depends on the server's settings.
    pub(crate) fn watch_with_config<C: Call>(
        &mut self,
        topic: fn(&C) -> Topic,
        read: impl Fn(&ServerConfig, &State, C, &Caller) -> Result<C::Reply, CallError>
        + Copy
        + Send
        + Sync
        + 'static,
    ) {
        self.raw(move |Reader { config, store }, call: C, context: CallContext| async move {
            let topic = topic(&call);
            let (state, caller) = context.wait(&config, &store, &call, &topic).await?;
            let mut response = Response::one(read(&config, &state, call, &caller)?);
            response.meta.index = state.index_of(&topic);
            Ok(response)
        });
    }

    /// A call that is a command too.
    pub(crate) fn write<C: Call<Reply = Written> + Into<Command>>(&mut self) {
        self.on(move |log: Arc<Log>, call: C, context| async move {
            let command = call.into();
            log.supports_record(&command)?;
            log.write(context.options.request, command).await.map(Self::written)
        });
    }

    /// A call that a node answers.
    pub(crate) fn relay<C: Call>(&mut self) {
        self.raw(|(), _: C, _| async {
            Err(CallError::internal(format!("{} is for a node to answer", C::NAME)))
        });
    }

    pub(crate) fn written(applied: Applied) -> Written {
        Written {
            index: applied.index,
            job_index: applied.job_index,
            evals: applied.evals,
            child: applied.child,
            ..Written::default()
        }
    }
}

//! What a server is made of, and how each piece of its code gets the parts that it uses.

use std::sync::Arc;

use drover_scheduler::SchedulerBuilder;
use drover_state::Store;
use tokio::sync::watch;

use crate::admission::Admissions;
use crate::cluster::{Certificates, Directory, Forming};
use crate::endpoints::ReportGate;
use crate::events::History;
use crate::keyring::Keystore;
use crate::leader::{AgendaFactory, Leadership};
use crate::log::Log;
use crate::metrics::Meters;
use crate::pipeline::{NodeLinks, Throttle};
use crate::upkeep::Upkeep;
use crate::{ServerConfig, ServerError};

/// One of a server's parts, or a struct of several that [`uses!`] has declared.
pub(crate) trait Part: Send + 'static {
    fn of(core: &Arc<Core>) -> Self;
}

impl Part for () {
    fn of(_: &Arc<Core>) {}
}

macro_rules! core {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)*) => {
        /// All the parts. Only the server's start and its table of endpoints see them together.
        pub(crate) struct Core { $($(#[$meta])* pub(crate) $field: $type,)* }

        $(impl Part for $type {
            fn of(core: &Arc<Core>) -> Self {
                core.$field.clone()
            }
        })*
    };
}

core! {
    config: Arc<ServerConfig>,
    store: Store,
    log: Arc<Log>,
    directory: Arc<Directory>,
    events: Option<Arc<History>>,
    forming: Arc<Forming>,
    /// Set if the cluster issues its own.
    certificates: Option<Arc<Certificates>>,
    node_links: Arc<NodeLinks>,
    keystore: Arc<Keystore>,
    meters: Arc<Meters>,
    throttle: Arc<Throttle>,
    reports: Arc<ReportGate>,
    upkeep: Arc<Upkeep>,
    scheduler: Arc<SchedulerBuilder>,
    admissions: Arc<Admissions>,
    controllers: Arc<[AgendaFactory]>,
    leading: Leadership,
    failure: Failure,
}

/// Declares a struct of the parts that some code uses. Each field is found by its type.
macro_rules! uses {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone)]
        $visibility struct $name { $($visibility $field: $type),* }

        impl $crate::parts::Part for $name {
            fn of(core: &std::sync::Arc<$crate::parts::Core>) -> Self {
                Self { $($field: $crate::parts::Part::of(core)),* }
            }
        }
    };
}

pub(crate) use uses;

/// The first error after which the server can no longer do its work.
#[derive(Clone, Default)]
pub(crate) struct Failure(pub(crate) watch::Sender<Option<ServerError>>);

impl Failure {
    pub(crate) fn report(&self, error: ServerError) {
        tracing::error!("{error}");
        self.0.send_modify(|failure| *failure = failure.take().or(Some(error)));
    }
}

//! Computes the writes that bring an agent's services and checks to the desired state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Debug};

use crate::{Check, Checks, Owner, Service, Services};

/// A service with its checks. [`Owner::registrations`] makes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    /// The service.
    pub service: Service,
    /// Its checks.
    pub checks: Vec<Check>,
}

/// The services and checks that an owner wants registered in an agent.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wanted {
    /// The registrations, by their services' ids.
    pub services: BTreeMap<String, Registration>,
    /// The ids of services whose tags the owner has changed. Their tags are written even with
    /// `enable_tag_override`.
    pub retagged: BTreeSet<String>,
    /// The ids of checks to register again, which discards their results.
    pub reset: BTreeSet<String>,
}

/// The services and checks that are registered in an agent now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// Its services.
    pub services: Services,
    /// Its checks.
    pub checks: Checks,
}

/// One write.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)] // The fields' names say it.
pub enum Op {
    /// Adds or replaces a service, and adds `checks` in the same step, so that a new service is
    /// never seen without them.
    Register { service: Box<Service>, checks: Vec<Check> },
    /// Removes a service and its checks.
    Deregister { service_id: String },
    /// Adds a check to a service.
    RegisterCheck { service_id: String, check: Box<Check> },
    /// Removes a check.
    DeregisterCheck { service_id: String, check_id: String },
}

/// Why a write is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The service or check is not registered.
    Missing,
    /// The service is registered with different settings.
    Changed {
        /// The first field that differs, by Consul's name.
        field: &'static str,
        /// The field's desired value.
        wanted: String,
        /// The field's value in the agent.
        found: String,
    },
    /// One of the service's checks must be reset.
    Reset,
    /// The service or check belongs to the owner, who no longer wants it.
    Unwanted,
}

/// Returns the writes that make `found` match `wanted`, in an order that is safe to apply. It spares
/// the services of other owners, even one with a wanted id.
pub fn diff(wanted: &Wanted, found: &Found, owner: &Owner) -> Vec<(Op, Reason)> {
    let mut ops = Vec::new();
    // Ids are long and begin alike, so searching a tree for each is slow.
    // What is wanted is taken out of these, which leaves what may have to go.
    let mut other_services: HashMap<&str, _> =
        found.services.iter().map(|(id, service)| (id.as_str(), service)).collect();
    let mut other_checks: HashMap<&str, _> =
        found.checks.iter().map(|(id, state)| (id.as_str(), state)).collect();
    for (id, Registration { service, checks }) in &wanted.services {
        let Some(present) = other_services.remove(id.as_str()) else {
            let op = Op::register(service.clone(), checks.clone());
            ops.push((op, Reason::Missing));
            continue;
        };
        if owner.rival(present).is_some() {
            continue;
        }
        // Consul keeps the status of a check that is written again, and a service that has lost a
        // check passes for healthy. So the whole service goes and comes back.
        let is_reset = checks.iter().any(|check| {
            wanted.reset.contains(check.id()) && found.checks.contains_key(check.id())
        });
        // A service that moves to another namespace is also removed and registered again.
        if let Some(reason) = compare("Namespace", &service.namespace, &present.namespace)
            .or(is_reset.then_some(Reason::Reset))
        {
            ops.push((Op::Deregister { service_id: id.clone() }, reason.clone()));
            ops.push((Op::register(service.clone(), checks.clone()), reason));
            continue;
        }
        let tags_are_theirs = service.enable_tag_override && !wanted.retagged.contains(id);
        let tags = if tags_are_theirs { &present.tags } else { &service.tags };
        if let Some(reason) = first_difference(service, tags, present) {
            let service = Service { tags: tags.clone(), ..service.clone() }.into();
            ops.push((Op::Register { service, checks: Vec::new() }, reason));
        }
        for check in checks {
            if other_checks.remove(check.id()).is_none_or(|state| state.service_id != *id) {
                let check = check.clone().into();
                ops.push((Op::RegisterCheck { service_id: id.clone(), check }, Reason::Missing));
            }
        }
    }

    let is_kept = |service_id: &str, check_id: &str| {
        let checks = wanted.services.get(service_id).map(|wanted| &wanted.checks);
        checks.is_none_or(|checks| checks.iter().any(|check| check.id() == check_id))
            || !owner.owns_check(check_id)
            || found.services.get(service_id).is_none_or(|found| owner.rival(found).is_some())
    };

    let mut removals = Vec::new();
    for (check_id, state) in
        BTreeMap::from_iter(other_checks).into_iter().filter(|(id, c)| !is_kept(&c.service_id, id))
    {
        let service_id = state.service_id.clone();
        let check_id = check_id.to_owned();
        removals.push(Op::DeregisterCheck { service_id, check_id });
    }
    // A check that moves to another service has been written there above.
    if !removals.is_empty() {
        let all = wanted.services.values().flat_map(|wanted| &wanted.checks);
        let moved: BTreeSet<_> = all.map(Check::id).collect();
        removals.retain(|op| !op.check_id().is_some_and(|id| moved.contains(id)));
    }
    let orphans =
        BTreeMap::from_iter(other_services).into_iter().filter(|(_, service)| owner.owns(service));
    removals.extend(orphans.map(|(id, _)| Op::Deregister { service_id: id.to_owned() }));
    ops.extend(removals.into_iter().map(|op| (op, Reason::Unwanted)));
    ops
}

fn compare<T: PartialEq + Debug + ?Sized>(name: &'static str, a: &T, b: &T) -> Option<Reason> {
    (a != b).then(|| Reason::Changed {
        field: name,
        wanted: format!("{a:?}"),
        found: format!("{b:?}"),
    })
}

fn first_difference(wanted: &Service, tags: &[String], found: &Service) -> Option<Reason> {
    let overridable = &wanted.enable_tag_override;
    let overridden = &found.enable_tag_override;
    compare("Name", &wanted.name, &found.name)
        .or_else(|| compare("Kind", &wanted.kind, &found.kind))
        .or_else(|| compare("Address", &wanted.address, &found.address))
        .or_else(|| compare("Port", &wanted.port, &found.port))
        .or_else(|| compare("Tags", tags, &found.tags))
        .or_else(|| compare("EnableTagOverride", overridable, overridden))
        .or_else(|| compare("Meta", &wanted.meta, &found.meta))
        .or_else(|| compare("Weights", &wanted.weights, &found.weights))
        .or_else(|| compare("Connect", &wanted.connect, &found.connect))
        .or_else(|| {
            let differs =
                !wanted.proxy.is_null() && !crate::connect::covers(&found.proxy, &wanted.proxy);
            differs.then(|| Reason::Changed {
                field: "Proxy",
                wanted: wanted.proxy.to_string(),
                found: found.proxy.to_string(),
            })
        })
        .or_else(|| {
            let same = found.has_addresses_of(wanted);
            let differing = (!same).then_some(&found.tagged_addresses)?;
            compare("TaggedAddresses", &wanted.tagged_addresses, differing)
        })
}

impl Found {
    /// What an agent has listed.
    pub fn new(services: Services, checks: Checks) -> Self {
        Self { services, checks }
    }
}

impl Op {
    /// [`Op::Register`].
    pub fn register(service: Service, checks: Vec<Check>) -> Self {
        Self::Register { service: service.into(), checks }
    }

    /// [`Op::Deregister`].
    pub fn deregister(service_id: impl Into<String>) -> Self {
        Self::Deregister { service_id: service_id.into() }
    }

    /// [`Op::RegisterCheck`].
    pub fn register_check(service_id: impl Into<String>, check: Check) -> Self {
        Self::RegisterCheck { service_id: service_id.into(), check: check.into() }
    }

    /// The id of the service that this write affects.
    pub fn service_id(&self) -> &str {
        match self {
            Self::Register { service, .. } => &service.id,
            Self::Deregister { service_id }
            | Self::RegisterCheck { service_id, .. }
            | Self::DeregisterCheck { service_id, .. } => service_id,
        }
    }

    fn check_id(&self) -> Option<&str> {
        match self {
            Self::RegisterCheck { check, .. } => Some(check.id()),
            Self::DeregisterCheck { check_id, .. } => Some(check_id),
            _ => None,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adds = matches!(self, Self::Register { .. } | Self::RegisterCheck { .. });
        f.write_str(if adds { "register " } else { "deregister " })?;
        self.check_id().iter().try_for_each(|id| write!(f, "check {id} of "))?;
        f.write_str(self.service_id())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("it is missing"),
            Self::Changed { field, wanted, found } => {
                write!(f, "{field} is {found} and should be {wanted}")
            }
            Self::Reset => f.write_str("it begins anew"),
            Self::Unwanted => f.write_str("it is not wanted"),
        }
    }
}

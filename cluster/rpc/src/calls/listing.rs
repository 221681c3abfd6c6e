//! Which part of a table a list is to hold, and in what order.

use std::fmt;

use drover_model::{
    AllocId, Allocation, Deployment, Evaluation, Index, JobKey, JobRecord, Namespace, Node,
};

use crate::CallError;
use crate::call::records;

records! {
    /// The namespace, prefix, page and order of a list call.
    Listing {
        /// The namespace; `None` for all.
        namespace: Option<Namespace>,
        /// What ids must begin with.
        prefix: String,
        /// The [`Position`] at which the list begins, as text; empty for the start.
        from: String,
        /// How many records it holds at most.
        limit: Option<usize>,
        /// Whether it runs backwards.
        reverse: bool,
    }
}

/// A record's place in a list. As text it is the token of a page.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(Place);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Id(u128),
    Created(Index, u128),
    Job(JobKey),
}

/// A record that lists hold in a stable order, so that they can be cut into pages.
pub trait Listed {
    /// Its place in the list that `listing` asks for.
    fn position(&self, listing: &Listing) -> Position;
}

impl Position {
    /// Parses the page token `token` as a position of the same kind as `self`.
    pub fn sibling(&self, token: &str) -> Result<Self, CallError> {
        let id = |text: &str| text.parse().ok().map(AllocId::as_u128);
        let place = match (&self.0, token.split_once('.')) {
            (Place::Id(_), _) => id(token).map(Place::Id),
            (Place::Created(..), Some((index, rest))) => {
                index.parse().ok().zip(id(rest)).map(|(index, id)| Place::Created(Index(index), id))
            }
            (Place::Job(_), Some((namespace, job))) => {
                Some(Place::Job(JobKey::new(namespace, job)))
            }
            _ => None,
        };
        place.map(Self).ok_or_else(|| {
            CallError::invalid(format!("{token:?} is not the token of a page of this list"))
        })
    }
}

/// The start of the page, decoded from `from`. Each is `None` for a token of another kind.
impl Listing {
    /// In a list ordered by age, the create index at which the page starts.
    pub fn first_index(&self) -> Option<Index> {
        match self.start(Place::Created(Index(0), 0))? {
            Place::Created(index, _) => Some(index),
            Place::Id(_) | Place::Job(_) => None,
        }
    }

    /// In a list ordered by id, the id at which the page starts.
    pub fn first_id(&self) -> Option<u128> {
        match self.start(Place::Id(0))? {
            Place::Id(id) => Some(id),
            Place::Created(..) | Place::Job(_) => None,
        }
    }

    /// In a list of jobs, the job at which the page starts.
    pub fn first_job(&self) -> Option<JobKey> {
        match self.start(Place::Job(JobKey::default()))? {
            Place::Job(key) => Some(key),
            Place::Id(_) | Place::Created(..) => None,
        }
    }

    fn start(&self, kind: Place) -> Option<Place> {
        let token = Some(&self.from).filter(|token| !token.is_empty())?;
        Position(kind).sibling(token).ok().map(|position| position.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Id(id) => AllocId::from_u128(*id).fmt(f),
            Place::Created(index, id) => write!(f, "{index}.{}", AllocId::from_u128(*id)),
            Place::Job(key) => write!(f, "{}.{}", key.namespace, key.id),
        }
    }
}

macro_rules! listed_by_age {
    ($($record:ty),*) => {$(
        impl Listed for $record {
            fn position(&self, listing: &Listing) -> Position {
                let id = self.id.as_u128();
                Position(if listing.prefix.is_empty() { Place::Created(self.create_index, id) } else { Place::Id(id) })
            }
        }
    )*};
}

listed_by_age!(Allocation, Evaluation, Deployment);

impl Listed for Node {
    fn position(&self, _: &Listing) -> Position {
        Position(Place::Id(self.id.as_u128()))
    }
}

impl Listed for JobRecord {
    fn position(&self, _: &Listing) -> Position {
        Position(Place::Job(self.job().key()))
    }
}

impl Listed for super::JobOverview {
    fn position(&self, listing: &Listing) -> Position {
        self.record.position(listing)
    }
}

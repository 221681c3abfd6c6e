//! The outcomes of recent requests, so that one that is sent again is not applied again.

use std::collections::HashMap;
use std::sync::Arc;

use drover_model::RequestId;
use imbl::Vector;

use crate::Applied;

/// More than a server takes in the few seconds for which a caller tries again.
const KEPT: usize = 65_536;

pub(crate) type Outcome = Arc<(RequestId, Applied)>;

/// The outcomes, oldest first.
pub(crate) type Requests = Vector<Outcome>;

/// Finds an outcome by its id.
///
/// Only the writer has one. In the state, each random id would copy a path through a persistent map.
#[derive(Debug, Default)]
pub(crate) struct Outcomes(HashMap<RequestId, Outcome>);

impl Outcomes {
    pub(crate) fn of(requests: &Requests) -> Self {
        Self(requests.iter().map(|outcome| (outcome.0, Arc::clone(outcome))).collect())
    }

    pub(crate) fn get(&self, id: RequestId) -> Option<&Applied> {
        self.0.get(&id).map(|outcome| &outcome.1)
    }

    pub(crate) fn remember(&mut self, requests: &mut Requests, id: RequestId, applied: Applied) {
        let outcome = Arc::new((id, applied));
        self.0.insert(id, Arc::clone(&outcome));
        requests.push_back(outcome);
        if requests.len() > KEPT
            && let Some(oldest) = requests.pop_front()
        {
            self.0.remove(&oldest.0);
        }
    }
}

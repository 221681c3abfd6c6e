//! The outcomes of recent requests, so that one that is sent again is not applied again.

use drover_model::RequestId;
use imbl::{OrdMap, Vector};

use crate::Applied;

/// More than a server takes in the few seconds for which a caller tries again.
const KEPT: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    outcomes: OrdMap<RequestId, Applied>,
    oldest_first: Vector<RequestId>,
}

impl Requests {
    pub(crate) fn outcome(&self, id: RequestId) -> Option<&Applied> {
        self.outcomes.get(&id)
    }

    pub(crate) fn remember(&mut self, id: RequestId, outcome: Applied) {
        self.outcomes.insert(id, outcome);
        self.oldest_first.push_back(id);
        if self.oldest_first.len() > KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.outcomes.remove(&oldest);
        }
    }

    pub(crate) fn oldest_first(&self) -> impl Iterator<Item = (RequestId, &Applied)> {
        self.oldest_first.iter().filter_map(|id| Some((*id, self.outcomes.get(id)?)))
    }
}

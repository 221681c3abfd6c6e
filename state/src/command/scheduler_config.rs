//! The scheduler's settings.

use std::sync::Arc;

use drover_model::write::SetSchedulerConfig;
use drover_model::{Change, Delta, Index};

use super::{Applied, Apply, ApplyError};
use crate::txn::Txn;

impl Apply for SetSchedulerConfig {
    fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        let mut config = self.config;
        let before = Arc::clone(txn.state.scheduler_config());
        if let Some(expected) =
            self.expected_index.filter(|&expected| expected != before.modify_index)
        {
            return Err(ApplyError::StaleConfig { expected, current: before.modify_index });
        }
        config.modify_index = txn.index();
        config.create_index =
            if before.modify_index == Index(0) { txn.index() } else { before.create_index };
        txn.state.scheduler_config = Arc::new(config);
        txn.announce(Change::SchedulerConfig(Delta::put(
            Some(before),
            Arc::clone(txn.state.scheduler_config()),
        )));
        Ok(())
    }
}

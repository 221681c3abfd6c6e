//! The calls about node pools.

use drover_model::PoolExplanation;

use super::{Client, Error, PoolUsage};

impl Client {
    /// How much of a pool's devices and custom resources is allocated.
    pub async fn pool_usage(&self, pool: &str) -> Result<PoolUsage, Error> {
        self.get(&format!("node/pool/{pool}/usage")).read().await
    }

    /// What is stranded in a pool, and which nodes would place all that waits in it.
    pub async fn explain_pool(&self, pool: &str) -> Result<PoolExplanation, Error> {
        self.get(&format!("node/pool/{pool}/explain")).read().await
    }
}

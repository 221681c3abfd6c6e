//! The state's changes as events, and the recent ones that readers follow at their own pace.

mod history;
mod naming;

pub(crate) use history::{History, Write};
pub(crate) use naming::MANAGED_TOPICS;

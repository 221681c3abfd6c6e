//! A node's devices: where they come from, and what a task gets of them.

mod declared;
mod inventory;
mod providers;
mod reservation;
pub(crate) mod task;
pub(crate) mod variables;
mod worker;

use std::sync::Arc;

use async_trait::async_trait;
use drover_model::{AssignedDevice, DeviceGroupStats};

pub use declared::{DeclarationError, DeclaredDevices, DeclaredGroup};
pub use inventory::{Inventory, NodeDevices};
pub(crate) use providers::Providers;
pub use reservation::{DeviceAccess, DeviceFile, DeviceMount, DeviceReservation};

/// Why a [`DeviceProvider`] has failed. Operators read its message.
pub type ProviderError = Box<dyn std::error::Error + Send + Sync>;

/// Gives a node devices, such as GPUs, and makes them usable by tasks.
///
/// Each provider runs on a thread of its own, within a tokio runtime. So one that blocks, hangs or
/// panics holds up only the tasks that are about to start on its devices.
///
/// ```
/// use drover_alloc_runner::drover_model::{AssignedDevice, DeviceGroup};
/// use drover_alloc_runner::{
///     DeviceFile, DeviceProvider, DeviceReservation, Inventory, ProviderError, async_trait,
/// };
///
/// struct Cameras;
///
/// #[async_trait]
/// impl DeviceProvider for Cameras {
///     async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
///         inventory.report(vec![DeviceGroup::new("acme", "camera", "C1", ["video0", "video1"])]);
///         Ok(())
///     }
///
///     async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
///         let files = devices.ids.iter().map(|id| DeviceFile::new(format!("/dev/{id}")));
///         Ok(DeviceReservation { files: files.collect(), ..DeviceReservation::default() })
///     }
/// }
/// ```
#[async_trait]
pub trait DeviceProvider: Send + Sync {
    /// [Reports](Inventory::report) all its devices, at once and again whenever they change. It
    /// may return `Ok` if they never will.
    ///
    /// After an error or a panic its devices are unhealthy, and it is called again after a pause.
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError>;

    /// Readies the devices of one `device` block before their task first starts. The answer is
    /// kept across restarts of the task and of the agent, and there is no call to release it.
    ///
    /// After an error, a panic or 30 seconds, the task's restart policy decides what follows.
    async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError>;

    /// Measures its devices, within 2 seconds. It is called only when someone asks.
    async fn stats(&self) -> Result<Vec<DeviceGroupStats>, ProviderError> {
        Ok(Vec::new())
    }

    /// The variables that tell a task which devices to use, such as `CUDA_VISIBLE_DEVICES`. Each is
    /// empty in every task whose reservations do not set it. This is asked once.
    fn id_variables(&self) -> Vec<String> {
        Vec::new()
    }
}

#[async_trait]
impl<P: DeviceProvider + ?Sized> DeviceProvider for Arc<P> {
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
        P::watch(self, inventory).await
    }

    async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
        P::reserve(self, devices).await
    }

    async fn stats(&self) -> Result<Vec<DeviceGroupStats>, ProviderError> {
        P::stats(self).await
    }

    fn id_variables(&self) -> Vec<String> {
        P::id_variables(self)
    }
}

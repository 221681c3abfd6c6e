//! The instances of native services, by name and by allocation.

use std::sync::Arc;

use drover_model::{AllocId, Delta, Namespace, ServiceRegistration};

use super::State;

/// A namespace, a service's name and an instance's id.
pub(crate) type ServiceKey = (Namespace, String, String);

fn key_of(instance: &ServiceRegistration) -> ServiceKey {
    (instance.job.namespace.clone(), instance.name.clone(), instance.id.clone())
}

impl State {
    /// All instances of native services, by namespace, name and id.
    pub fn services(&self) -> impl Iterator<Item = &Arc<ServiceRegistration>> {
        self.services.range(..)
    }

    /// The instances of one native service.
    pub fn service<'a>(
        &'a self,
        namespace: &'a Namespace,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Arc<ServiceRegistration>> {
        self.services.range((namespace.clone(), name.to_owned(), String::new())..).take_while(
            move |instance| instance.job.namespace == *namespace && instance.name == name,
        )
    }

    /// The instances of native services that an allocation offers.
    pub fn alloc_services(
        &self,
        alloc: AllocId,
    ) -> impl Iterator<Item = &Arc<ServiceRegistration>> {
        self.services_by_alloc
            .get(&alloc)
            .into_iter()
            .flatten()
            .filter_map(|key| self.services.get(key))
    }

    pub(crate) fn put_service(
        &mut self,
        instance: Arc<ServiceRegistration>,
    ) -> Delta<ServiceRegistration> {
        let key = key_of(&instance);
        let keys = self.services_by_alloc.entry(instance.alloc_id).or_default();
        if let Err(position) = keys.binary_search(&key) {
            keys.insert(position, key.clone());
        }
        self.services.put(key, instance, self.index)
    }

    pub(crate) fn remove_service(
        &mut self,
        instance: &ServiceRegistration,
    ) -> Option<Delta<ServiceRegistration>> {
        let key = key_of(instance);
        let keys = self.services_by_alloc.get_mut(&instance.alloc_id)?;
        keys.retain(|other| *other != key);
        if keys.is_empty() {
            self.services_by_alloc.remove(&instance.alloc_id);
        }
        self.services.remove(&key, self.index)
    }

    /// Whether an instance of another allocation has the key of `instance`.
    pub(crate) fn is_anothers_service(&self, instance: &ServiceRegistration) -> bool {
        self.services.get(&key_of(instance)).is_some_and(|held| held.alloc_id != instance.alloc_id)
    }
}

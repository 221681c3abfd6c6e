//! Putting and deleting the records that operators manage by name.

use std::borrow::Borrow;

use drover_model::{
    JobStatus, Managed, Namespace, NamespaceRecord, NodePool, QuotaSpec, check_counts, tables,
    write,
};

use super::{Applied, Apply, ApplyError, Rules};
use crate::txn::Txn;
use crate::{State, Stored};

const MAX_NAME_CHARS: usize = 128;
const MAX_DESCRIPTION_CHARS: usize = 256;

pub(super) fn check_label(
    kind: &'static str,
    name: &str,
    description: &str,
) -> Result<(), ApplyError> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    if name.is_empty() || name.len() > MAX_NAME_CHARS || !name.chars().all(is_allowed) {
        return Err(ApplyError::InvalidName { kind, name: name.to_owned() });
    }
    if description.chars().count() > MAX_DESCRIPTION_CHARS {
        return Err(ApplyError::LongDescription { kind, limit: MAX_DESCRIPTION_CHARS });
    }
    Ok(())
}

/// How a managed table is tied to the others. Each needs this, even if it is empty.
pub(super) trait References: Managed + Stored {
    /// The record as it is to be stored, or why it cannot be. Once this succeeds, so does the put.
    fn admit(self, _txn: &mut Txn<'_>) -> Result<Self, ApplyError> {
        check_not_fixed::<Self>(self.name())?;
        check_label(Self::NOUN, self.name(), self.description())?;
        Ok(self)
    }

    /// Why the record `name` cannot be removed now, if anything.
    fn check_delete(_state: &State, _name: &Self::Key) -> Result<(), ApplyError> {
        Ok(())
    }

    /// Removes what cannot be without the record `name`, which is gone.
    fn cascade(_txn: &mut Txn<'_>, _name: &Self::Key) {}
}

impl References for QuotaSpec {
    fn admit(self, _: &mut Txn<'_>) -> Result<Self, ApplyError> {
        check_label(Self::NOUN, &self.name, &self.description)?;
        self.check().map_err(|problem| ApplyError::Invalid(problem.to_string()))?;
        Ok(self)
    }

    fn check_delete(state: &State, name: &String) -> Result<(), ApplyError> {
        state.quota_namespaces(name).next().map_or(Ok(()), |namespace| {
            let user = format!("namespace {:?}", namespace.as_str());
            Err(ApplyError::InUse { kind: Self::NOUN, name: name.clone(), user })
        })
    }
}

impl References for NamespaceRecord {
    fn admit(self, txn: &mut Txn<'_>) -> Result<Self, ApplyError> {
        check_label(Self::NOUN, self.name(), &self.description)?;
        // This needs no `Rules`: where a quota exists, no replica is of 0.1.
        if !self.quota.is_empty() && txn.state.quota(&self.quota).is_none() {
            return Err(ApplyError::NoSuchQuota(self.quota));
        }
        txn.state.attach_quota(&self.name, &self.quota);
        Ok(self)
    }

    fn check_delete(state: &State, name: &Namespace) -> Result<(), ApplyError> {
        if *name == Namespace::default() {
            return Err(ApplyError::BuiltIn { kind: Self::NOUN, name: name.to_string() });
        }
        let live = state.jobs_in(name, "").find(|record| record.status != JobStatus::Dead);
        let job = live.map(|live| format!("job {:?}", live.job().id.as_str()));
        let variable = state.variables_in(name, "").next();
        if let Some(user) = job.or(variable.map(|found| format!("variable {:?}", found.key.path))) {
            return Err(ApplyError::InUse { kind: Self::NOUN, name: name.to_string(), user });
        }
        state.namespace(name).map(drop).ok_or_else(|| ApplyError::NoSuchNamespace(name.clone()))
    }

    fn cascade(txn: &mut Txn<'_>, name: &Namespace) {
        txn.state.attach_quota(name, "");
        let dead: Vec<_> = txn.state.jobs_in(name, "").map(|record| record.job().key()).collect();
        dead.iter().for_each(|job| txn.remove_job(job));
    }
}

impl References for NodePool {
    fn admit(mut self, txn: &mut Txn<'_>) -> Result<Self, ApplyError> {
        let knows_counts = txn.rules >= Rules::V0_2;
        // Most nodes are in `default`, so it may have counts. A copy that was read has its description.
        let built_in = txn.state.node_pool(&self.name).filter(|held| {
            knows_counts
                && held.name == Self::DEFAULT
                && (self.description.is_empty() || self.description == held.description)
                && self.meta.as_ref().is_none_or(|meta| meta.is_empty())
        });
        match built_in {
            Some(held) => {
                self = Self { custom_resources: self.custom_resources, ..Self::clone(held) }
            }
            None => check_not_fixed::<Self>(&self.name)?,
        }
        check_label(Self::NOUN, &self.name, &self.description)?;
        if !knows_counts {
            // A replica of 0.1 would not keep them.
            self.custom_resources.clear();
        }
        check_counts(&self.custom_resources).map_err(|it| ApplyError::Invalid(it.to_string()))?;
        txn.wakeups.before_pool(txn.state, &self.name);
        Ok(self)
    }

    fn check_delete(state: &State, name: &String) -> Result<(), ApplyError> {
        let node = state.nodes(..).find(|node| node.pool == *name);
        let mut live = state.jobs(..).filter(|record| record.status != JobStatus::Dead);
        let job = live.find(|it| it.job().node_pool == *name).map(|it| it.job().key());
        let user = node.map(|node| format!("node {:?}", node.name));
        if let Some(user) = user.or(job.map(|job| format!("job {job}"))) {
            return Err(ApplyError::InUse { kind: Self::NOUN, name: name.clone(), user });
        }
        state.node_pool(name).map(drop).ok_or_else(|| ApplyError::NoSuchNodePool(name.clone()))
    }
}

fn check_not_fixed<R: Managed>(name: &str) -> Result<(), ApplyError> {
    match R::FIXED.contains(&name) {
        true => Err(ApplyError::BuiltIn { kind: R::NOUN, name: name.to_owned() }),
        false => Ok(()),
    }
}

pub(super) fn put<R: References>(txn: &mut Txn<'_>, record: R) -> Result<(), ApplyError> {
    let record = record.admit(txn)?;
    txn.put(record);
    Ok(())
}

fn delete<R: References>(txn: &mut Txn<'_>, key: &R::Key) -> Result<(), ApplyError> {
    let name: &str = key.borrow();
    check_not_fixed::<R>(name)?;
    R::check_delete(txn.state, key)?;
    if !txn.remove::<R>(key) {
        return Err(ApplyError::missing(R::NOUN, &name));
    }
    R::cascade(txn, key);
    Ok(())
}

macro_rules! managed_commands {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {$(
        impl Apply for write::$put {
            fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
                put(txn, self.$put_field)
            }
        }

        impl Apply for write::$delete {
            fn apply(self, txn: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
                delete::<$record>(txn, &self.name)
            }
        }
    )*};
}

tables!(managed => managed_commands);

//! Who on the node may enter an allocation's folder.
//!
//! Isolated tasks get their folders mounted, so the folder is closed to everyone but the agent.
//! A task that is not isolated walks the real path, so its user alone may pass through.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{XattrFlags, fsetxattr};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::{Account, AllocContext, Ownership, TaskContext};

/// Users, each with its primary group.
type Users = BTreeMap<u32, u32>;

impl AllocContext {
    fn task_contexts(&self) -> Vec<TaskContext> {
        self.alloc().group().tasks.iter().map(|task| self.task(&task.name)).collect()
    }

    /// The users of the tasks that are not isolated, other than the agent's. They are read from the
    /// folders, since a `user` may come from a template that has not been rendered since a restart.
    fn unisolated_users(&self) -> Users {
        let tasks = self.task_contexts().into_iter().filter(TaskContext::runs_on_node);
        tasks
            .filter_map(|task| task.dirs().root.symlink_metadata().ok())
            .filter(|folder| folder.uid() != geteuid().as_raw())
            .map(|folder| (folder.uid(), folder.gid()))
            .collect()
    }

    /// Closes its folder to all who do not need it. This blocks.
    pub(super) fn restrict_folders(&self) -> io::Result<()> {
        for task in self.task_contexts() {
            task.give_folders_to_own_user()?;
        }
        let users = self.unisolated_users();
        if !users.is_empty() {
            for task in self.task_contexts().iter().filter(|task| !task.runs_on_node()) {
                let folder = task.place(".")?.folder()?;
                if folder.metadata()?.mode() & 0o007 != 0 {
                    Ownership::mode(0o700).apply(&folder)?;
                }
            }
        }
        admit_only(&File::open(&self.dirs().root)?, &users)
    }
}

impl TaskContext {
    /// A user that is unknown here is the driver's to refuse.
    fn give_folders_to_own_user(&self) -> io::Result<()> {
        let user = self.task().user;
        if user.is_empty() || !self.runs_on_node() || !geteuid().is_root() {
            return Ok(());
        }
        let Some(account) = Account::named(&self.environment().interpolate(&user)) else {
            return Ok(());
        };
        // The task may have put something else in a folder's place.
        let folders = [".", "local", "secrets", "tmp"].map(|name| self.place(name)?.open_folder());
        folders
            .into_iter()
            .flatten()
            .try_for_each(|folder| fchown(folder, Some(account.uid), Some(account.gid)))
    }

    /// Makes `account` the owner of an isolated task's folders. This blocks.
    pub fn give_folders_to(&self, account: &Account) -> io::Result<()> {
        let owned = |mode| Ownership { mode, uid: Some(account.uid), gid: Some(account.gid) };
        let users = self.alloc_context().unisolated_users();
        let root = if users.is_empty() {
            owned(0o755)
        } else if users.contains_key(&account.uid) {
            // Any process of that user gets this far, so only the task's group tells it from them.
            Ownership { uid: Some(0), ..owned(0o770) }
        } else {
            owned(0o700)
        };
        [(".", root), ("local", owned(0o755)), ("secrets", owned(0o700))]
            .into_iter()
            .try_for_each(|(name, ownership)| ownership.apply(&self.place(name)?.folder()?))
    }
}

/// Leaves `folder` to its owner, and lets `users` pass through it without listing it.
fn admit_only(folder: &File, users: &Users) -> io::Result<()> {
    let Some(&group) = users.values().next() else { return Ownership::mode(0o700).apply(folder) };
    match fsetxattr(folder, "system.posix_acl_access", &access_list(users), XattrFlags::empty()) {
        Err(Errno::OPNOTSUPP) if users.values().all(|&other| other == group) => {
            Ownership { mode: 0o710, uid: None, gid: Some(group) }.apply(folder)
        }
        Err(Errno::OPNOTSUPP) => Err(io::Error::other(
            "its tasks run as users of different groups, which takes a file system with POSIX ACLs",
        )),
        set => Ok(set?),
    }
}

/// The kernel's form of a POSIX ACL: a version, then each entry's tag, rights and id, in this order.
fn access_list(users: &Users) -> Vec<u8> {
    const VERSION: u32 = 2;
    const OWNER: u16 = 0x01;
    const USER: u16 = 0x02;
    const GROUP: u16 = 0x04;
    const MASK: u16 = 0x10;
    const OTHERS: u16 = 0x20;
    const NO_ID: u32 = u32::MAX;

    let mut entries = vec![(OWNER, 0o7_u16, NO_ID)];
    entries.extend(users.keys().map(|&user| (USER, 0o1, user)));
    entries.extend([(GROUP, 0, NO_ID), (MASK, 0o1, NO_ID), (OTHERS, 0, NO_ID)]);
    let mut bytes = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        bytes.extend(tag.to_le_bytes());
        bytes.extend(rights.to_le_bytes());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

//! The system user that a task runs as.

use std::ffi::CString;
use std::mem::MaybeUninit;

/// A user's ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The user.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    /// All groups.
    pub groups: Vec<u32>,
}

/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;

impl Account {
    /// Asks the system's user database, which may block.
    pub fn named(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
        let mut strings = vec![0; 16 * 1024];
        // SAFETY: every pointer is valid for the call, and the buffer's length is its own. `found`
        // is null or points to `entry`, then initialised.
        let (uid, gid) = unsafe {
            let (buffer, length) = (strings.as_mut_ptr(), strings.len());
            libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), buffer, length, &raw mut found);
            found.as_ref().map(|entry| (entry.pw_uid, entry.pw_gid))?
        };
        let mut groups = vec![0; MAX_GROUPS];
        let mut count = libc::c_int::try_from(groups.len()).ok()?;
        // SAFETY: `groups` has room for `count` ids.
        unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &raw mut count) };
        let groups = groups.get(..usize::try_from(count).ok()?)?.to_vec();
        Some(Self { uid, gid, groups })
    }
}

//! The system user that a task runs as.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;

use drover_model::AllocId;
use drover_model::job::Labels;

/// A user's ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

/// Group ids that by convention are given to no account, service or container.
static SPARE_GROUPS: LazyLock<Range<u32>> = LazyLock::new(|| {
    const MANY: Range<u32> = 0x7000_0000..0x7f00_0000;
    let Ok(map) = std::fs::read_to_string("/proc/self/gid_map") else { return MANY };
    let has_many = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count]
            if first <= MANY.start.into() && first + count >= MANY.end.into())
    };
    if map.lines().any(has_many) { MANY } else { LOW_SPARE_GROUPS }
});

/// A smaller range of unused group ids, which exist even in a user namespace of 65,536 ids.
pub(crate) const LOW_SPARE_GROUPS: Range<u32> = 60_706..61_184;

/// The group id in `groups` that is derived from an allocation's id.
pub(crate) fn group_of(alloc: AllocId, groups: &Range<u32>) -> u32 {
    groups.start + crc32fast::hash(&alloc.as_u128().to_le_bytes()) % (groups.end - groups.start)
}

impl Account {
    /// Returns this account with a primary group that is specific to one allocation.
    ///
    /// The kernel lets a process trace another, or read its files and environment in `/proc`, only
    /// if their primary groups are the same too. This keeps the many users of `nobody` apart.
    pub(crate) fn with_own_group(self, alloc: AllocId) -> Self {
        Self { gid: group_of(alloc, &SPARE_GROUPS), ..self }
    }

    /// Looks up the user `name` in the system's user database. This may block.
    pub fn named(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        let (uid, gid, _home) = look_up(&name)?;
        let mut groups = vec![0; MAX_GROUPS];
        let mut count = libc::c_int::try_from(groups.len()).ok()?;
        // SAFETY: `groups` has room for `count` ids.
        unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &raw mut count) };
        let groups = groups.get(..usize::try_from(count).ok()?)?.to_vec();
        Some(Self { uid, gid, groups })
    }
}

/// `USER`, `LOGNAME` and `HOME` as a login of `user` has them; none if there is no such user.
pub(crate) async fn login_variables(user: &str) -> Labels {
    let name = CString::new(user).ok();
    let Some((_, _, home)) = crate::blocking::unblock(move || look_up(&name?)).await else {
        return Labels::new();
    };
    let variables = [("HOME", home), ("LOGNAME", user.to_owned()), ("USER", user.to_owned())];
    variables.map(|(name, value)| (name.to_owned(), value)).into()
}

/// A user's id, primary group and home. This may block.
fn look_up(name: &CStr) -> Option<(u32, u32, String)> {
    let mut entry = MaybeUninit::uninit();
    let mut found = std::ptr::null_mut();
    let mut strings = vec![0; 16 * 1024];
    // SAFETY: every pointer is valid for the call, and the buffer's length is its own. `found`
    // is null or points to `entry`, then initialised, whose strings are null or end in `strings`.
    unsafe {
        let buffer = strings.as_mut_ptr();
        let length = strings.len();
        libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), buffer, length, &raw mut found);
        let entry = found.as_ref()?;
        let home = if entry.pw_dir.is_null() { c"/" } else { CStr::from_ptr(entry.pw_dir) };
        Some((entry.pw_uid, entry.pw_gid, home.to_string_lossy().into()))
    }
}

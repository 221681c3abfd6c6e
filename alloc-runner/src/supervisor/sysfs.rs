//! A sandbox's `/sys`: read-only, with the task's own cgroups and none of the node's other mounts.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount_bind,
    mount_bind_recursive, mount_change, unmount,
};

use super::sandbox::{HARMLESS, fresh, restrict};

/// Where cgroups are mounted, on the node and in a sandbox.
pub(crate) const CGROUP_ROOT: &str = "/sys/fs/cgroup";

const READ_ONLY: MountFlags = HARMLESS.union(MountFlags::RDONLY);

/// `on_node` says where a path of the node is to be found meanwhile.
pub(super) fn mount(cgroups: &[PathBuf], on_node: impl Fn(&Path) -> PathBuf) -> io::Result<()> {
    let (system, root) = (Path::new("/sys"), Path::new(CGROUP_ROOT));
    // A new one lists the interfaces of the task's network, and not those of the node's.
    if fresh("sysfs", "/sys", HARMLESS, c"").is_err() {
        // An agent in a user namespace may be refused that, and may have to leave mounts covered.
        mount_bind_recursive(on_node(system), system)?;
        mount_change(system, Propagation::PRIVATE | Propagation::REC)?;
        let _is_covered_anyway = unmount(root, UnmountFlags::DETACH);
    }
    restrict(system, READ_ONLY)?;

    let show = |cgroup: &Path, target: &Path| {
        mount_bind(on_node(cgroup), target)?;
        restrict(target, READ_ONLY)
    };
    if let [cgroup] = cgroups
        && on_node(root).join("cgroup.controllers").exists()
    {
        return show(cgroup, root);
    }
    // Version 1 has a tree for each controller. In the others the task shares the agent's cgroup.
    fresh("tmpfs", CGROUP_ROOT, HARMLESS, c"mode=755,size=64k")?;
    for cgroup in cgroups {
        let tree = cgroup.strip_prefix(root).ok().and_then(|path| path.iter().next());
        let target = root.join(tree.ok_or(io::ErrorKind::InvalidInput)?);
        fs::create_dir_all(&target)?;
        show(cgroup, &target)?;
    }
    restrict(root, READ_ONLY)
}

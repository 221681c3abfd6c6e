//! A sandbox's `/sys`: read-only, with the task's own cgroups and none of the node's other mounts.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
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
    let system = Path::new("/sys");
    let root = Path::new(CGROUP_ROOT);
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
        let mut parts = cgroup.strip_prefix(root).map_err(io::Error::other)?.iter();
        let mut target = root.join(parts.next().ok_or(io::ErrorKind::InvalidInput)?);
        let within = parts.as_path();
        // Controllers that share a tree are links to it, as `cpu` is to `cpu,cpuacct`.
        if let Some(shared) = on_node(&target).read_link().ok().as_deref().and_then(Path::file_name)
        {
            symlink(shared, &target)?;
            target = root.join(shared);
        }
        if !target.exists() {
            fs::create_dir(&target)?;
            show(&target.join(within), &target)?;
        }
    }
    restrict(root, READ_ONLY)
}

//! Building a task's own root, in a mount namespace that ends with it.
//!
//! The root changes first, so a link that the task has left there cannot lead out. Meanwhile the
//! node's files are under a name that it cannot guess.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, mount_remount, unmount,
};
use rustix::thread::UnshareFlags;

use super::confinement::failed;
use super::{Mount, Sandbox};

const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub(super) fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only sharing of the descriptor table could upset other threads, and none is asked for.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Runs in the task's first process, which has one thread.
pub(super) fn enter(sandbox: &Sandbox) -> io::Result<()> {
    let (root, hidden) = (sandbox.root.as_path(), format!(".node-{:x}", fastrand::u128(..)));
    let mut own = UnshareFlags::NEWNS;
    own.set(UnshareFlags::NEWIPC, !sandbox.shares_ipc);
    own.set(UnshareFlags::NEWUTS, !sandbox.hostname.is_empty());
    let change_root = || {
        unshare(own)?;
        mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)?;
        mount_bind(root, root)?;
        mount_remount(root, MountFlags::BIND | HARMLESS, "")?;
        fs::create_dir(root.join(&hidden))?;
        rustix::process::pivot_root(root, root.join(&hidden))?;
        std::env::set_current_dir("/")
    };
    change_root().map_err(|error| failed("change the root to", root, error))?;
    if !sandbox.hostname.is_empty() {
        rustix::system::sethostname(sandbox.hostname.as_bytes())?;
    }
    let node = Path::new("/").join(&hidden);
    let on_node = |path: &Path| node.join(path.strip_prefix("/").unwrap_or(path));
    let system = Mount::new("/sys", "/sys", true);
    let mounts = || [&system].into_iter().chain(&sandbox.mounts);
    // All first, so that a target within a read-only folder is there to show over it.
    for wanted in mounts() {
        make_target(&on_node(&wanted.source), &wanted.target)
            .map_err(|error| failed("make", &wanted.target, error))?;
    }
    devices(&node).map_err(|error| failed("fill", Path::new("/dev"), error))?;
    for wanted in mounts() {
        bind(&on_node(&wanted.source), wanted).map_err(|error| {
            failed(&format!("mount {} at", wanted.source.display()), &wanted.target, error)
        })?;
    }
    fresh("proc", "/proc", HARMLESS, c"")
        .map_err(|error| failed("mount", Path::new("/proc"), error))?;
    unmount(&node, UnmountFlags::DETACH)?;
    fs::remove_dir(node)
}

fn make_target(source: &Path, target: &Path) -> io::Result<()> {
    if target.exists() {
        Ok(())
    } else if source.is_dir() {
        fs::create_dir_all(target)
    } else {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        File::create(target).map(drop)
    }
}

fn bind(source: &Path, wanted: &Mount) -> io::Result<()> {
    let target = wanted.target.as_path();
    if wanted.is_underlay && target.is_file() && target.metadata()?.len() > 0 {
        return Ok(());
    } else if wanted.is_underlay && target.read_dir().is_ok_and(|mut own| own.next().is_some()) {
        let layers =
            std::ffi::CString::new(format!("lowerdir={}:{}", target.display(), source.display()))?;
        return Ok(mount(
            "overlay",
            target,
            "overlay",
            MountFlags::RDONLY | HARMLESS,
            layers.as_c_str(),
        )?);
    }
    make_target(source, target)?;
    mount_bind_recursive(source, target)?;
    if !wanted.follows_node {
        mount_change(target, Propagation::PRIVATE | Propagation::REC)?;
    }
    if wanted.read_only { freeze(target) } else { Ok(()) }
}

/// With the mounts below it, where the kernel can do that.
fn freeze(target: &Path) -> io::Result<()> {
    const READ_ONLY: [u64; 4] = [1, 0, 0, 0];
    let place = rustix::fs::open(target, rustix::fs::OFlags::PATH, rustix::fs::Mode::empty())?;
    // SAFETY: the path is an empty C string, and `READ_ONLY` has the layout of `struct mount_attr`.
    let failed = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            place.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            READ_ONLY.as_ptr(),
            size_of_val(&READ_ONLY),
        )
    } != 0;
    if failed {
        Ok(mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")?)
    } else {
        Ok(())
    }
}

fn fresh(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount(kind, target, kind, flags, options)?)
}

fn devices(node: &Path) -> io::Result<()> {
    fresh("tmpfs", "/dev", MountFlags::NOSUID, c"mode=755,size=64k")?;
    fresh("devpts", "/dev/pts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620")?;
    fresh("tmpfs", "/dev/shm", HARMLESS, c"mode=1777,size=64m")?;
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        let target = PathBuf::from("/dev").join(name);
        File::create(&target)?;
        mount_bind(node.join("dev").join(name), target)?;
    }
    let links = [
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
        ("ptmx", "pts/ptmx"),
    ];
    links.into_iter().try_for_each(|(name, to)| symlink(to, Path::new("/dev").join(name)))
}

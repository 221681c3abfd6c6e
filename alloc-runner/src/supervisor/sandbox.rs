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

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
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
    let mut own = UnshareFlags::NEWNS | UnshareFlags::NEWUTS;
    own.set(UnshareFlags::NEWIPC, !sandbox.shares_ipc);
    let change_root = || {
        unshare(own)?;
        mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)?;
        // With the tmpfs of `secrets`.
        mount_bind_recursive(root, root)?;
        restrict(root, HARMLESS)?;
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
    devices(&sandbox.devices, on_node).map_err(|error| failed("fill", Path::new("/dev"), error))?;
    for wanted in mounts() {
        bind(&on_node(&wanted.source), wanted).map_err(|error| {
            failed(&format!("mount {} at", wanted.source.display()), &wanted.target, error)
        })?;
    }
    processes().map_err(|error| failed("mount", Path::new("/proc"), error))?;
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
    restrict(target, if wanted.read_only { HARMLESS | MountFlags::RDONLY } else { HARMLESS })
}

/// Adds any of `RDONLY`, `NOSUID` and `NODEV` to a mount, and from Linux 5.12 on to those below it.
fn restrict(target: &Path, flags: MountFlags) -> io::Result<()> {
    // These three have the same bits as attributes.
    let attributes: [u64; 4] = [flags.bits().into(), 0, 0, 0];
    let place = rustix::fs::open(target, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    // SAFETY: the path is an empty C string, and `attributes` has the layout of `struct mount_attr`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            place.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    };
    if result == 0 {
        return Ok(());
    }
    // Mounting it again would clear what is not named.
    let present = rustix::fs::statvfs(target)?.f_flag;
    let mut flags = flags | MountFlags::BIND;
    for (found, kept) in [
        (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ] {
        if present.contains(found) {
            flags |= kept;
        }
    }
    Ok(mount_remount(target, flags, "")?)
}

fn fresh(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount(kind, target, kind, flags, options)?)
}

/// The kernel's settings are read-only, since a task that is allowed `setuid` or `dac_override`
/// could otherwise have the node run a program of its choice.
fn processes() -> io::Result<()> {
    fresh("proc", "/proc", HARMLESS, c"")?;
    let settings = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
    for path in settings.map(Path::new).into_iter().filter(|path| path.exists()) {
        mount_bind(path, path)?;
        restrict(path, HARMLESS | MountFlags::RDONLY)?;
    }
    Ok(())
}

/// Each device is a mount of its own, so that no folder needs to allow devices.
fn devices(more: &[PathBuf], on_node: impl Fn(&Path) -> PathBuf) -> io::Result<()> {
    fresh("tmpfs", "/dev", HARMLESS, c"mode=755,size=64k")?;
    fresh("devpts", "/dev/pts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620")?;
    fresh("tmpfs", "/dev/shm", HARMLESS, c"mode=1777,size=64m")?;
    let usual = ["null", "zero", "full", "random", "urandom", "tty"];
    for device in usual.map(|name| Path::new("/dev").join(name)).iter().chain(more) {
        let source = on_node(device);
        make_target(&source, device)?;
        mount_bind(source, device)?;
        restrict(device, MountFlags::NOSUID)?;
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

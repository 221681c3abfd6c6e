//! Building a task's own root, in a mount namespace that ends with it.
//!
//! The root changes first, so a link that the task has left there cannot lead out. Meanwhile the
//! node's files are under a name that it cannot guess.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, mount_remount, unmount,
};
use rustix::thread::UnshareFlags;

use super::confinement::failed;
use super::{Mount, Sandbox, sysfs};

pub(super) const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub(super) fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only sharing of the descriptor table could upset other threads, and none is asked for.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Runs in the task's first process, which has one thread and has joined `cgroups`.
pub(super) fn enter(sandbox: &Sandbox, cgroups: &[PathBuf]) -> io::Result<()> {
    let root = sandbox.root.as_path();
    let hidden = format!(".node-{:x}", fastrand::u128(..));
    let mut own = UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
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
    // All first, so that a target within a read-only folder is there to show over it.
    for wanted in &sandbox.mounts {
        make_target(&on_node(&wanted.source), &wanted.target)
            .map_err(|error| failed("make", &wanted.target, error))?;
    }
    devices(&sandbox.devices, on_node).map_err(|error| failed("fill", Path::new("/dev"), error))?;
    sysfs::mount(cgroups, on_node).map_err(|error| failed("mount", Path::new("/sys"), error))?;
    for wanted in &sandbox.mounts {
        bind(&on_node(&wanted.source), wanted).map_err(|error| {
            failed(&format!("mount {} at", wanted.source.display()), &wanted.target, error)
        })?;
        for folder in sandbox.hidden.iter().filter(|_| wanted.is_underlay) {
            if let Ok(within) = folder.strip_prefix(&wanted.source) {
                hide(&wanted.target, within, &node)
                    .map_err(|error| failed("hide", folder, error))?;
            }
        }
    }
    for (source, target) in &sandbox.own_devices {
        bind_device(&on_node(source), target)
            .map_err(|error| failed("mount the device", source, error))?;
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

/// Puts an empty folder over `within`, below the mount at `target`.
fn hide(target: &Path, within: &Path, node: &Path) -> io::Result<()> {
    let folder = target.canonicalize()?.join(within);
    // It is hidden already, or the task's own file or link is in its place.
    if !folder.canonicalize().is_ok_and(|real| real == folder && real.is_dir()) {
        return Ok(());
    }
    // A mount that is only covered is still listed, by a path that names its allocation.
    let table = fs::read(node.join("proc/self/mounts"))?;
    let points = table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(1).map(unescape));
    for point in points.rev().filter(|point| point.starts_with(&folder)) {
        let _may_have_gone = unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    Ok(mount("tmpfs", &folder, "tmpfs", HARMLESS | MountFlags::RDONLY, c"mode=755")?)
}

/// A table of mounts writes a space, for instance, as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Adds any of `RDONLY`, `NOSUID` and `NODEV` to a mount, and from Linux 5.12 on to those below it.
pub(super) fn restrict(target: &Path, flags: MountFlags) -> io::Result<()> {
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

pub(super) fn fresh(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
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
fn bind_device(source: &Path, target: &Path) -> io::Result<()> {
    make_target(source, target)?;
    mount_bind(source, target)?;
    restrict(target, MountFlags::NOSUID)
}

fn devices(more: &[PathBuf], on_node: impl Fn(&Path) -> PathBuf) -> io::Result<()> {
    fresh("tmpfs", "/dev", HARMLESS, c"mode=755,size=64k")?;
    fresh("devpts", "/dev/pts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620")?;
    fresh("tmpfs", "/dev/shm", HARMLESS, c"mode=1777,size=64m")?;
    let usual = ["null", "zero", "full", "random", "urandom", "tty"];
    for device in usual.map(|name| Path::new("/dev").join(name)).iter().chain(more) {
        bind_device(&on_node(device), device)?;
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

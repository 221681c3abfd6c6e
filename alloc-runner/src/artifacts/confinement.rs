//! What a worker gives up before it fetches: root, and all files but the system's and its own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use rustix::fs::{Gid, Mode, Uid};
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change,
    mount_remount,
};
use rustix::thread::{self, UnshareFlags};
use serde::{Deserialize, Serialize};

/// Programs, libraries, name resolution, authorities and known hosts. Not all of `/etc` or
/// `/usr/local`, where an agent's configuration may be.
pub(super) const SYSTEM_PATHS: &[&str] = &[
    "/bin",
    "/dev/random",
    "/dev/urandom",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/gai.conf",
    "/etc/gnutls",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssh/ssh_known_hosts",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/libexec",
    "/usr/local/share",
    "/usr/share",
    "/var/lib/ca-certificates",
];

/// Where a worker with a root of its own has its scratch folder.
const SCRATCH: &str = "scratch";

#[derive(Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) scratch: PathBuf,
    /// The user and the group to become.
    pub(super) account: Option<(u32, u32)>,
    /// The only other paths that it can use; `None` for all that its user can.
    pub(super) paths: Option<Paths>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Paths {
    pub(super) readable: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    /// Whether they are mounted in a new root, which does not depend on the kernel having Landlock.
    pub(super) has_own_root: bool,
}

impl Confinement {
    /// Gives the scratch folder as it is seen from then on. The process must have one thread.
    pub(super) fn enter(&self) -> io::Result<PathBuf> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        let scratch = match &self.paths {
            Some(paths) if paths.has_own_root => paths.change_root(&self.scratch)?,
            Some(_) | None => self.scratch.clone(),
        };
        std::env::set_current_dir(&scratch)?;
        if let Some((uid, gid)) = self.account {
            thread::set_thread_groups(&[])?;
            thread::set_thread_gid(Gid::from_raw(gid))?;
            thread::set_thread_uid(Uid::from_raw(uid))?;
        }
        thread::set_no_new_privs(true)?;
        if let Some(paths) = &self.paths {
            paths.restrict(&scratch).map_err(io::Error::other)?;
        }
        Ok(scratch)
    }
}

impl Paths {
    fn change_root(&self, scratch: &Path) -> io::Result<PathBuf> {
        // SAFETY: only unsharing the descriptor table could upset other threads, and there are none.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let root = scratch.join("root");
        fs::DirBuilder::new().mode(0o700).create(&root)?;
        mount("tmpfs", &root, "tmpfs", MountFlags::NOSUID, c"mode=755,size=1m")?;
        fs::create_dir(root.join(SCRATCH))?;
        mount_bind(scratch, root.join(SCRATCH))?;

        let mut paths: Vec<&PathBuf> = self.readable.iter().chain(&self.writable).collect();
        paths.retain(|path| path.exists());
        paths.sort();
        let is_writable = |path: &Path| self.writable.iter().any(|above| path.starts_with(above));
        let mut mounted: Vec<&PathBuf> = Vec::new();
        for path in paths {
            let target = root.join(path.strip_prefix("/").map_err(io::Error::other)?);
            match mounted.iter().rfind(|above| path.starts_with(above)) {
                // What is below another shows through that one, unless it has more rights.
                Some(above) if is_writable(above) || !is_writable(path) => continue,
                // A mount would follow a link out of the new root.
                Some(_) if !target.canonicalize().is_ok_and(|real| real.starts_with(&root)) => {
                    continue;
                }
                Some(_) => {}
                None if path.is_dir() => fs::create_dir_all(&target)?,
                None => {
                    fs::create_dir_all(target.parent().unwrap_or(&root))?;
                    File::create(&target)?;
                }
            }
            mount_bind_recursive(path, &target)?;
            if !is_writable(path) {
                make_read_only(&target)?;
            }
            mounted.push(path);
        }
        rustix::process::chroot(&root)?;
        Ok(Path::new("/").join(SCRATCH))
    }

    /// Does as much as the kernel's version of Landlock can.
    fn restrict(&self, scratch: &Path) -> Result<(), RulesetError> {
        let abi = ABI::V6;
        let writable = self.writable.iter().map(PathBuf::as_path).chain([scratch]);
        Ruleset::default()
            .handle_access(AccessFs::from_all(abi))?
            .scope(Scope::from_all(abi))?
            .create()?
            .add_rules(path_beneath_rules(&self.readable, AccessFs::from_read(abi)))?
            .add_rules(path_beneath_rules(writable, AccessFs::from_all(abi)))?
            .restrict_self()
            .map(drop)
    }
}

/// A kernel without Landlock has nothing else to keep a worker from writing there.
fn make_read_only(target: &Path) -> io::Result<()> {
    // Mounting it again would clear what is not named. These flags have the same bits in both.
    let kept = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let present = MountFlags::from_bits_retain(rustix::fs::statvfs(target)?.f_flag.bits() as u32);
    Ok(mount_remount(target, (present & kept) | MountFlags::BIND | MountFlags::RDONLY, "")?)
}

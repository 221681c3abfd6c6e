//! Writing into an allocation's folder, where its tasks may have left links to anywhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, chmod, fchmod, mkdirat, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;

use super::path_of;
use crate::blocking::unblock;
use crate::dirs::PRIVATE;
use crate::{Account, AllocContext, AllocFiles, TaskContext};

/// A path within an allocation's folder. Nothing that is done through it follows a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    root: PathBuf,
    names: Vec<OsString>,
}

/// A file's permissions and owner. A `uid` or `gid` of `None` means the agent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// The permissions. The set-user-id and set-group-id bits are never applied.
    pub mode: u32,
    /// The user.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
}

impl Ownership {
    /// Ownership by the agent, with the permissions `mode`.
    pub const fn mode(mode: u32) -> Self {
        Self { mode, uid: None, gid: None }
    }

    /// Gives `file` this owner and mode.
    pub fn apply(self, file: &File) -> io::Result<()> {
        if self.uid.is_some() || self.gid.is_some() {
            std::os::unix::fs::fchown(file, self.uid, self.gid)?;
        }
        Ok(fchmod(file, Mode::from_raw_mode(self.mode & 0o1777))?)
    }
}

impl AllocContext {
    /// A place for what the agent keeps about the allocation. No task sees it, and it is never served.
    pub fn private_place(&self, name: &str) -> Place {
        Place {
            root: self.dirs().root.clone(),
            names: vec![PRIVATE.into(), name.replace('/', "_").into()],
        }
    }

    /// Read access to the allocation's files, as the API serves them.
    pub fn files(&self) -> AllocFiles {
        AllocFiles::new(self.dirs().root.clone())
    }
}

impl TaskContext {
    /// The place that a job means by `path`: relative to the task's folder, or as the task sees it.
    pub fn place(&self, path: &str) -> io::Result<Place> {
        let root = self.alloc_context().dirs().root.clone();
        let written = Path::new(path);
        let within = match written.strip_prefix(&root) {
            Ok(within) => within.to_owned(),
            Err(_) if written.starts_with("/alloc") => written.to_owned(),
            Err(_) => Path::new(self.name()).join(path.trim_start_matches('/')),
        };
        let place = Place { root, names: Vec::new() }.walk(&within, 0);
        place
            .filter(|place| place.names.first().is_some_and(|first| first != PRIVATE))
            .ok_or_else(|| io::Error::other(format!("{path:?} escapes the allocation's folder")))
    }

    /// Like [`AllocContext::private_place`], but for one task.
    pub fn private_place(&self, name: &str) -> Place {
        self.alloc_context().private_place(&format!("{}.{name}", self.name()))
    }

    /// The ownership for a secret file: mode 0600 for the task's user if the agent is root and the
    /// node has that user. Otherwise the mode is 0644, and the folder protects the file.
    pub async fn secret_ownership(&self) -> Ownership {
        let user = self.environment().interpolate(&self.task().user);
        let is_of_node = !user.is_empty() && self.driver_with_own_users().is_none();
        let is_other = is_of_node && rustix::process::geteuid().is_root();
        match if is_other { unblock(move || Account::named(&user)).await } else { None } {
            Some(account) => {
                Ownership { mode: 0o600, uid: Some(account.uid), gid: Some(account.gid) }
            }
            None => Ownership::mode(0o644),
        }
    }
}

impl Place {
    /// A place at the folder `root`. Paths joined to it cannot escape that folder.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), names: Vec::new() }
    }

    /// Follows `path`, but not above the first `floor` names.
    fn walk(mut self, path: &Path, floor: usize) -> Option<Self> {
        for component in path.components() {
            match component {
                Component::Normal(name) => self.names.push(name.to_owned()),
                Component::ParentDir if self.names.len() <= floor => return None,
                Component::ParentDir => drop(self.names.pop()),
                _ => {}
            }
        }
        Some(self)
    }

    /// The place at `path` below this one.
    pub fn join(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        self.clone()
            .walk(path, self.names.len())
            .ok_or_else(|| io::Error::other(format!("{path:?} escapes its folder")))
    }

    /// The full path on the node. Unlike the other methods, opening this path follows links.
    pub fn path(&self) -> PathBuf {
        self.names.iter().fold(self.root.clone(), |path, name| path.join(name))
    }

    fn descend(&self, names: &[OsString], make: bool) -> io::Result<File> {
        names.iter().try_fold(File::open(&self.root)?, |folder, name| {
            let made = make.then(|| {
                mkdirat(
                    &folder,
                    name,
                    Mode::from_raw_mode(if name == PRIVATE { 0o700 } else { 0o755 }),
                )
            });
            match openat(
                &folder,
                name,
                OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            ) {
                Err(Errno::LOOP | Errno::NOTDIR) => Err(io::Error::other(format!(
                    "{name:?} is a link or a file, where a folder is needed"
                ))),
                // Why it could not be made says more, as on a full disk.
                Err(Errno::NOENT) => Err(made.and_then(Result::err).unwrap_or(Errno::NOENT).into()),
                opened => Ok(opened?.into()),
            }
        })
    }

    /// Opens it as a folder, and makes it if need be. This blocks.
    pub fn folder(&self) -> io::Result<File> {
        self.descend(&self.names, true)
    }

    /// Opens the folder that is there. This blocks.
    pub fn open_folder(&self) -> io::Result<File> {
        self.descend(&self.names, false)
    }

    /// The folder that it is in, made if need be, and its name there. This blocks.
    pub fn parent(&self) -> io::Result<(File, &OsStr)> {
        let (name, above) =
            self.names.split_last().ok_or_else(|| io::Error::other("it names no file"))?;
        Ok((self.descend(above, true)?, name))
    }

    /// Atomically replaces the file with what `fill` writes. This blocks.
    pub fn replace_with(
        &self,
        ownership: Ownership,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let (folder, name) = self.parent()?;
        let draft = format!(".draft-{:x}", fastrand::u64(..));
        let mut file = File::from(openat(
            &folder,
            &draft,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::from_raw_mode(0o600),
        )?);
        let written = fill(&mut file)
            .and_then(|()| ownership.apply(&file))
            .and_then(|()| Ok(renameat(&folder, &draft, &folder, name)?));
        written.inspect_err(|_| unlinkat(&folder, &draft, AtFlags::empty()).unwrap_or_default())
    }

    /// Opens the regular file that is there. Merely opening a device or a pipe can have effects.
    pub fn open(&self) -> io::Result<File> {
        let (name, above) =
            self.names.split_last().ok_or_else(|| io::Error::other("it names no file"))?;
        let folder = self.descend(above, false)?;
        let found = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(found.st_mode) == FileType::RegularFile {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(openat(&folder, name, flags, Mode::empty())?);
            if file.metadata()?.is_file() {
                return Ok(file);
            }
        }
        Err(io::Error::other("it is not a regular file"))
    }

    /// Binds a Unix socket here, open to anyone who can reach its folder. This blocks.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let (folder, name) = self.parent()?;
        let draft = format!(".draft-{:x}", fastrand::u64(..));
        // By its folder's descriptor, since a socket's path holds only 108 bytes.
        let listener = UnixListener::bind(path_of(&folder).join(&draft))?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let socket = File::from(openat(&folder, &draft, flags, Mode::empty())?);
        let found = socket.metadata()?;
        if !found.file_type().is_socket() || found.nlink() != 1 {
            return Err(io::Error::other("a task has put something else in the socket's place"));
        }
        chmod(path_of(&socket), Mode::from_raw_mode(0o666))?;
        renameat(&folder, &draft, &folder, name)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Makes the regular file executable by everyone who may read it. This blocks.
    pub fn make_executable(&self) -> io::Result<()> {
        let file = self.open()?;
        let found = Some(file.metadata()?)
            .filter(|found| found.is_file() && found.nlink() == 1)
            .ok_or(io::ErrorKind::InvalidInput)?;
        Ownership::mode(found.mode() & 0o777 | (found.mode() & 0o444) >> 2).apply(&file)
    }

    /// Atomically replaces the file with `bytes`.
    pub async fn write(&self, bytes: impl Into<Vec<u8>>, ownership: Ownership) -> io::Result<()> {
        let place = self.clone();
        let bytes = bytes.into();
        unblock(move || place.replace_with(ownership, |file| file.write_all(&bytes))).await
    }

    /// Reads the regular file; `None` if there is none. A file over `limit` bytes is an error.
    pub async fn read(&self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let place = self.clone();
        let read = unblock(move || {
            let file = place.open()?;
            if file.metadata().is_ok_and(|found| found.len() > limit) {
                return Err(io::Error::other(format!(
                    "it is not a regular file of at most {limit} bytes"
                )));
            }
            let mut bytes = Vec::new();
            file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
        });
        match read.await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }
}

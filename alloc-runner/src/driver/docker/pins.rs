//! Holding a path of the allocation still until the engine has mounted it.
//!
//! The engine takes a path and follows links. Between the check here and its mount, another task of
//! the group could put a link to any path of the node in that place. So what was checked is mounted
//! where no task reaches, and the engine is given that.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind, unmount};

use crate::dirs::may_mount;
use crate::files::path_of;
use crate::{Place, TaskSpec};

const EXTENSION: &str = "pin";

/// The mounts for one start, which go when this is dropped. The container keeps its own.
pub(super) struct Pins {
    dir: PathBuf,
    made: Vec<PathBuf>,
}

impl Pins {
    pub(super) fn within(dir: PathBuf) -> Self {
        Self { dir, made: Vec::new() }
    }

    /// A path to what is at `place` now, for the engine.
    pub(super) fn hold(&mut self, spec: &TaskSpec, place: &Place) -> io::Result<PathBuf> {
        if !may_mount() || !could_be_replaced(spec, &place.path()) {
            return Ok(place.path());
        }
        let (folder, name) = place.parent()?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let source = match openat(folder, name, flags, Mode::empty()) {
            // As the engine would.
            Err(Errno::NOENT) => place.folder()?,
            opened => opened?.into(),
        };
        let kind = source.metadata()?.file_type();
        if kind.is_symlink() {
            return Err(io::Error::other("it is a link"));
        }
        let pin = self.dir.join(format!("{:x}.{EXTENSION}", fastrand::u64(..)));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        if kind.is_dir() { fs::create_dir(&pin) } else { File::create(&pin).map(drop) }?;
        self.made.push(pin.clone());
        mount_bind(path_of(&source), &pin)?;
        Ok(pin)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        self.made.iter().for_each(|pin| release(pin));
    }
}

/// Releases what an agent that died during a start has left in `dir`.
pub(super) fn sweep(dir: &Path) {
    let paths = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let pins = paths.filter(|path| path.extension().is_some_and(|ending| ending == EXTENSION));
    pins.for_each(|pin| release(&pin));
}

fn release(pin: &Path) {
    let _may_not_be_mounted = unmount(pin, UnmountFlags::DETACH);
    let _the_sweep_will_tell = fs::remove_dir(pin).or_else(|_| fs::remove_file(pin));
}

/// Whether another task could rename a part of `path`. All can in the shared folder. In this task's
/// own, only a container can that mounts paths of its choice.
fn could_be_replaced(spec: &TaskSpec, path: &Path) -> bool {
    let mut others = spec.alloc.group().tasks.iter().filter(|task| task.name != spec.task.name);
    if path.parent() == Some(&spec.alloc_dirs.root) {
        false
    } else if path.starts_with(&spec.dirs.root) {
        others.any(|task| {
            ["volumes", "mount", "mounts"].iter().any(|&key| task.config.contains_key(key))
        })
    } else {
        others.next().is_some()
    }
}

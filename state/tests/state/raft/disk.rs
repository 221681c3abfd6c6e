//! A real folder, and what a power cut could leave of it.
//!
//! This program has its own `fsync` and `fdatasync`, which the linker prefers to the C library's.
//! So it sees each sync that a store makes, sled's too, and knows what is on the disk for certain:
//! a file's bytes as of the file's last sync, and its name as of its folder's.

use std::collections::BTreeMap;
use std::ffi::{OsString, c_int, c_long};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

const SECTOR_BYTES: usize = 512;

static DISKS: Mutex<Vec<(PathBuf, Weak<Mutex<Model>>)>> = Mutex::new(Vec::new());

// SAFETY: it has the signature and the meaning of the function that it replaces.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync(libc::SYS_fsync, descriptor)
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    sync(libc::SYS_fdatasync, descriptor)
}

fn sync(call: c_long, descriptor: c_int) -> c_int {
    let link = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
    let target = fs::read_link(&link).unwrap_or_default();
    let disks = DISKS.lock().unwrap().clone();
    let disk = disks.iter().find(|(root, _)| target.starts_with(root));
    let descriptor = match disk.and_then(|(_, model)| model.upgrade()) {
        Some(model) if model.lock().unwrap().sync(&link) => return 0,
        Some(_) => -1, // The call then fails, and sets `errno`.
        None => descriptor,
    };
    // SAFETY: both calls take one number, and touch no memory.
    unsafe { libc::syscall(call, descriptor) as c_int }
}

type Inode = u64;
type Names = BTreeMap<OsString, Inode>;

/// A file or a folder as it was when it was last synced.
struct Synced {
    /// Keeps its number from being used again, and reads it after it has lost its name.
    handle: File,
    bytes: Vec<u8>,
    names: Names,
}

struct Model {
    root: Inode,
    synced: BTreeMap<Inode, Synced>,
    rng: SmallRng,
    /// How many syncs go well before one fails.
    failing_in: Option<usize>,
    cuts_per_sync: usize,
    cuts: Vec<TempDir>,
}

pub(super) struct Disk {
    folder: TempDir,
    model: Arc<Mutex<Model>>,
}

impl Disk {
    /// An empty folder. Just before each sync, this many power cuts are tried on copies of it.
    pub(super) fn new(seed: u64, cuts_per_sync: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let rng = SmallRng::seed_from_u64(seed);
        let (synced, cuts) = Default::default();
        let mut model = Model { root: 0, synced, rng, failing_in: None, cuts_per_sync, cuts };
        model.root = model.meet(folder.path()).unwrap();
        let model = Arc::new(Mutex::new(model));
        let root = folder.path().canonicalize().unwrap();
        DISKS.lock().unwrap().push((root, Arc::downgrade(&model)));
        Self { folder, model }
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Has a later sync do nothing and fail, which leaves the folder as a killed process would.
    pub(super) fn fail_after(&self, syncs: usize) {
        self.model.lock().unwrap().failing_in = Some(syncs);
    }

    /// What the power cuts since the last call have left.
    pub(super) fn take_cuts(&self) -> Vec<TempDir> {
        std::mem::take(&mut self.model.lock().unwrap().cuts)
    }

    /// Tries some now. The first loses all that it may.
    pub(super) fn cut_power(&self) {
        self.model.lock().unwrap().cut_power();
    }
}

impl Model {
    fn sync(&mut self, path: &Path) -> bool {
        if self.failing_in.take_if(|left| *left == 0).is_some() {
            return false;
        }
        self.failing_in = self.failing_in.map(|left| left - 1);
        self.cut_power();
        let inode = self.meet(path).unwrap();
        let (bytes, names) = (self.bytes_now(inode), self.names_now(inode));
        self.synced.entry(inode).and_modify(|synced| {
            synced.bytes = bytes;
            synced.names = names;
        });
        true
    }

    fn cut_power(&mut self) {
        for number in 0..self.cuts_per_sync {
            let (copy, luck) = (tempfile::tempdir().unwrap(), [0.0, 0.5, 0.9][number % 3]);
            self.leave(self.root, copy.path(), luck);
            self.cuts.push(copy);
        }
    }

    /// Copies a file or a folder. Each name, length and sector that is not synced has `luck` to be kept.
    fn leave(&mut self, inode: Inode, to: &Path, luck: f64) {
        if self.is_folder(inode) {
            fs::create_dir_all(to).unwrap();
            let (old, new) = (self.synced[&inode].names.clone(), self.names_now(inode));
            let all: Names = old.clone().into_iter().chain(new.clone()).collect();
            for name in all.keys() {
                if let Some(&inode) = if self.rng.random_bool(luck) { &new } else { &old }.get(name)
                {
                    self.leave(inode, &to.join(name), luck);
                }
            }
            return;
        }
        let (mut left, new) = (self.synced[&inode].bytes.clone(), self.bytes_now(inode));
        if self.rng.random_bool(luck) {
            let between = left.len().min(new.len())..=left.len().max(new.len());
            let length = if self.rng.random() { new.len() } else { self.rng.random_range(between) };
            left.resize(length, 0);
        }
        for (old, new) in left.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES)) {
            let length = old.len().min(new.len());
            if old[..length] != new[..length] && self.rng.random_bool(luck) {
                old[..length].copy_from_slice(&new[..length]);
            }
        }
        fs::write(to, left).unwrap();
    }

    /// `None` if another thread has just removed it.
    fn meet(&mut self, path: &Path) -> Option<Inode> {
        let handle = File::open(path).ok()?;
        let inode = handle.metadata().unwrap().ino();
        self.synced.entry(inode).or_insert(Synced { handle, bytes: vec![], names: Names::new() });
        Some(inode)
    }

    fn is_folder(&self, inode: Inode) -> bool {
        self.synced[&inode].handle.metadata().unwrap().is_dir()
    }

    fn bytes_now(&self, inode: Inode) -> Vec<u8> {
        let handle = &self.synced[&inode].handle;
        let mut bytes = vec![0; handle.metadata().unwrap().len() as usize];
        let length = handle.read_at(&mut bytes, 0).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    fn names_now(&mut self, inode: Inode) -> Names {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.synced[&inode].handle);
        let entries = fs::read_dir(format!("/proc/self/fd/{descriptor}")).into_iter().flatten();
        let named = |entry: fs::DirEntry| Some((entry.file_name(), self.meet(&entry.path())?));
        entries.flatten().filter_map(named).collect()
    }
}

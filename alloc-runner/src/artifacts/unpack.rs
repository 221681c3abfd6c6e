//! Putting archives and files in their place, within limits and through no link.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid, chownat, openat, readlinkat, renameat, statat,
    symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use tar::EntryType;

use super::ArtifactLimits;
use crate::{Account, Ownership, Place};

#[derive(Clone, Copy)]
pub(super) enum Format {
    Plain,
    Zip,
    /// Whether it holds a tar, and the usual extension of its compression.
    Stream(bool, &'static str),
}

const FORMATS: [(&str, Format); 14] = [
    ("tar.gz", Format::Stream(true, "gz")),
    ("tgz", Format::Stream(true, "gz")),
    ("tar.bz2", Format::Stream(true, "bz2")),
    ("tbz2", Format::Stream(true, "bz2")),
    ("tar.xz", Format::Stream(true, "xz")),
    ("txz", Format::Stream(true, "xz")),
    ("tar.zst", Format::Stream(true, "zst")),
    ("tzst", Format::Stream(true, "zst")),
    ("tar", Format::Stream(true, "")),
    ("zip", Format::Zip),
    ("gz", Format::Stream(false, "gz")),
    ("bz2", Format::Stream(false, "bz2")),
    ("xz", Format::Stream(false, "xz")),
    ("zst", Format::Stream(false, "zst")),
];

impl Format {
    /// The format that the `archive` option or else the name gives, and the name without its extension.
    pub(super) fn of(name: &str, option: Option<&str>) -> io::Result<(Self, String)> {
        let stem = |extension: &str| name.strip_suffix(extension)?.strip_suffix('.');
        let found = FORMATS.iter().find(|(extension, _)| {
            option.map_or(stem(extension).is_some(), |named| {
                named == *extension || (named == "true" && stem(extension).is_some())
            })
        });
        match (found, option) {
            (Some((extension, format)), _) => {
                Ok((*format, stem(extension).unwrap_or(name).to_owned()))
            }
            (None, None | Some("true" | "false" | "0")) => Ok((Self::Plain, name.to_owned())),
            (None, Some(other)) => Err(io::Error::other(format!(
                "`archive` is {other:?}; use false or one of {}",
                FORMATS.map(|(name, _)| name).join(", ")
            ))),
        }
    }
}

pub(super) struct Unpacker {
    destination: Place,
    limits: ArtifactLimits,
    owner: Option<Account>,
    subfolder: PathBuf,
    /// Whether it is a task's own data, whose owners and links stay as they are.
    pub(super) is_verbatim: bool,
    files: u64,
    bytes: u64,
}

/// A tar's long names and extended headers are read into memory, however large they say they are.
const MOST_HEADER_BYTES: u64 = 4 << 20;

/// Fails once more has been read than there is room for.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.set(self.1.get().checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!("an entry's header is larger than {MOST_HEADER_BYTES} bytes"))
        })?);
        Ok(length)
    }
}

enum Content<'a> {
    Folder,
    File(&'a mut dyn Read),
    /// A file that is moved.
    Moved(&'a Place),
    Link(&'a Path),
}

impl Unpacker {
    pub(super) fn new(destination: Place, limits: ArtifactLimits, owner: Option<Account>) -> Self {
        Self {
            destination,
            limits,
            owner,
            subfolder: PathBuf::new(),
            is_verbatim: false,
            files: 0,
            bytes: 0,
        }
    }

    /// Takes only what is in `subfolder`.
    pub(super) fn within(&mut self, subfolder: impl Into<PathBuf>) -> &mut Self {
        self.subfolder = subfolder.into();
        self
    }

    /// Where an entry goes, if it is wanted.
    fn place(&self, path: &Path) -> io::Result<Option<Place>> {
        path.strip_prefix(".")
            .unwrap_or(path)
            .strip_prefix(&self.subfolder)
            .ok()
            .map(|path| self.destination.join(path))
            .transpose()
    }

    fn put(
        &mut self,
        path: &Path,
        mut ownership: Ownership,
        content: Content<'_>,
    ) -> io::Result<()> {
        let Some(place) = self.place(path)? else { return Ok(()) };
        self.files += 1;
        if self.files > self.limits.files {
            return Err(io::Error::other(format!(
                "it holds more than {} files",
                self.limits.files
            )));
        }
        self.owner.iter().for_each(|owner| {
            ownership.uid = Some(owner.uid);
            ownership.gid = Some(owner.gid);
        });
        let put = match content {
            // One that is there, such as `local` or `alloc/data`, keeps its permissions and its owner.
            Content::Folder if place == self.destination => match place.open_folder() {
                Ok(_) => Ok(()),
                Err(_) => Ownership { mode: 0o755, ..ownership }.apply(&place.folder()?),
            },
            Content::Folder => {
                Ownership { mode: ownership.mode | 0o700, ..ownership }.apply(&place.folder()?)
            }
            Content::File(reader) => self.write(&place, ownership, reader),
            Content::Moved(from) => self.take(&place, ownership, from),
            Content::Link(target) => self.link(&place, path, target),
        };
        put.map_err(|error| match path.as_os_str().is_empty() {
            true => error,
            false => io::Error::new(error.kind(), format!("{}: {error}", path.display())),
        })
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        let most = self.limits.unpacked_bytes;
        (self.bytes <= most)
            .then_some(())
            .ok_or_else(|| io::Error::other(format!("the whole is more than {most} bytes")))
    }

    fn write(&mut self, to: &Place, ownership: Ownership, from: &mut dyn Read) -> io::Result<()> {
        let room = (self.limits.unpacked_bytes - self.bytes).saturating_add(1);
        // An agent without root must be able to open it, to move it.
        let ownership = Ownership { mode: ownership.mode | 0o400, ..ownership };
        to.replace_with(ownership, |file| self.count(io::copy(&mut from.take(room), file)?))
    }

    fn take(&mut self, to: &Place, ownership: Ownership, from: &Place) -> io::Result<()> {
        let mut file = from.open()?;
        let found = file.metadata()?;
        // One with a second name may be somebody else's.
        if found.nlink() == 1 {
            let (old_folder, old_name) = from.parent()?;
            let (new_folder, new_name) = to.parent()?;
            let uid = ownership.uid.unwrap_or(geteuid().as_raw());
            let gid = ownership.gid.unwrap_or(getegid().as_raw());
            Ownership { uid: Some(uid), gid: Some(gid), ..ownership }.apply(&file)?;
            return match renameat(old_folder, old_name, new_folder, new_name) {
                Err(Errno::XDEV) => self.write(to, ownership, &mut file),
                Err(error) => Err(error.into()),
                Ok(()) => self.count(found.len()),
            };
        }
        Err(io::Error::other("it has a second name"))
    }

    fn link(&self, place: &Place, path: &Path, target: &Path) -> io::Result<()> {
        // A `..` after a name could climb out of another link.
        let climbs_late = target
            .components()
            .skip_while(|part| part.as_os_str() == ".." || part.as_os_str() == ".")
            .any(|part| part.as_os_str() == "..");
        let stays = target.is_relative()
            && !climbs_late
            && matches!(self.place(&path.with_file_name(target)), Ok(Some(_)));
        if !stays && !self.is_verbatim {
            return Err(io::Error::other(format!(
                "the link to {} escapes the artifact",
                target.display()
            )));
        }
        let (folder, name) = place.parent()?;
        let _may_be_absent = unlinkat(&folder, name, AtFlags::empty());
        symlinkat(target, &folder, name)?;
        let Some(owner) = &self.owner else { return Ok(()) };
        let uid = Uid::from_raw(owner.uid);
        let gid = Gid::from_raw(owner.gid);
        // By a descriptor, since another task could put a second name of some file in its place.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let link = File::from(openat(&folder, name, flags, Mode::empty())?);
        if link.metadata()?.is_symlink() {
            chownat(&link, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }

    fn finish(&self) -> io::Result<()> {
        let is_found = self.files > 0 || self.subfolder.as_os_str().is_empty();
        is_found.then_some(()).ok_or_else(|| {
            io::Error::other(format!("it has no folder {}", self.subfolder.display()))
        })
    }

    /// Unpacks a download. If it is a single file, that is called `name`, or with none is the destination.
    pub(super) fn file(&mut self, file: File, format: Format, name: &str) -> io::Result<()> {
        let file = BufReader::new(file);
        let (is_tar, compression) = match format {
            Format::Zip => return self.zip(file),
            Format::Plain => (false, ""),
            Format::Stream(is_tar, compression) => (is_tar, compression),
        };
        let mut reader: Box<dyn Read> = match compression {
            "gz" => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            "bz2" => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            "xz" => Box::new(lzma_rust2::XzReader::new(file, true)),
            "zst" => {
                Box::new(ruzstd::decoding::StreamingDecoder::new(file).map_err(io::Error::other)?)
            }
            _ => Box::new(file),
        };
        if is_tar {
            self.tar(reader)
        } else {
            self.put(name.as_ref(), Ownership::mode(0o644), Content::File(&mut reader))
                .and_then(|()| self.finish())
        }
    }

    pub(super) fn tar(&mut self, reader: impl Read) -> io::Result<()> {
        let room = Cell::new(MOST_HEADER_BYTES);
        for entry in tar::Archive::new(Rationed(reader, &room)).entries()? {
            let mut entry = entry?;
            let is_sparse = entry.header().entry_type().is_gnu_sparse();
            let stored = if is_sparse { entry.header().entry_size()? } else { entry.size() };
            room.set(stored.saturating_add(MOST_HEADER_BYTES));
            let path = entry.path()?.into_owned();
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let header = entry.header();
            let mut ownership = Ownership::mode(header.mode().unwrap_or(0o644));
            if self.is_verbatim && rustix::process::geteuid().is_root() {
                ownership.uid = header.uid()?.try_into().ok();
                ownership.gid = header.gid()?.try_into().ok();
            }
            match header.entry_type() {
                EntryType::Directory => self.put(&path, ownership, Content::Folder)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.put(&path, ownership, Content::File(&mut entry))?
                }
                EntryType::Symlink => self.put(&path, ownership, Content::Link(&target))?,
                EntryType::Link if self.place(&path)?.is_some() => {
                    let original = self.place(&target)?.ok_or_else(|| {
                        io::Error::other(format!(
                            "{} is linked to a file outside the folder",
                            path.display()
                        ))
                    })?;
                    self.put(&path, ownership, Content::File(&mut original.open()?))?;
                }
                // Devices and pipes are left out.
                _ => {}
            }
        }
        self.finish()
    }

    fn zip(&mut self, file: BufReader<File>) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for position in 0..archive.len() {
            let mut entry = archive.by_index(position)?;
            let path = PathBuf::from(&*String::from_utf8_lossy(entry.name_raw()));
            let mode = entry.unix_mode().filter(|mode| mode & 0o777 != 0);
            if entry.is_dir() {
                self.put(&path, Ownership::mode(mode.unwrap_or(0o755)), Content::Folder)?;
            } else if entry.is_symlink() {
                self.put(
                    &path,
                    Ownership::mode(0),
                    Content::Link(io::read_to_string(entry.take(4096))?.as_ref()),
                )?;
            } else {
                self.put(&path, Ownership::mode(mode.unwrap_or(0o644)), Content::File(&mut entry))?;
            }
        }
        self.finish()
    }

    /// Moves the file or the folder at `root`, if there is one. Whoever made it may still change it.
    pub(super) fn tree(&mut self, root: &Place) -> io::Result<()> {
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let from = root.join(&path)?;
            let (folder, name) = from.parent()?;
            let found = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                found => found?,
            };
            let ownership = Ownership::mode(found.st_mode);
            match FileType::from_raw_mode(found.st_mode) {
                FileType::Directory => {
                    let ownership = self.existing_folder(&path).unwrap_or(ownership);
                    self.put(&path, ownership, Content::Folder)?;
                    for entry in Dir::new(from.open_folder()?)? {
                        let entry = entry?;
                        let name = OsStr::from_bytes(entry.file_name().to_bytes());
                        pending.extend((name != "." && name != "..").then(|| path.join(name)));
                    }
                }
                FileType::RegularFile => self.put(&path, ownership, Content::Moved(&from))?,
                FileType::Symlink => {
                    let target = readlinkat(&folder, name, Vec::new())?;
                    let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                    self.put(&path, ownership, Content::Link(target))?;
                }
                // Devices, pipes and sockets are left out.
                _ => {}
            }
        }
        self.finish()
    }

    /// The permissions of the folder that is in an entry's place already, such as `secrets`.
    fn existing_folder(&self, path: &Path) -> Option<Ownership> {
        let folder = self.place(path).ok()??.open_folder().ok()?;
        Some(Ownership::mode(folder.metadata().ok()?.mode()))
    }
}

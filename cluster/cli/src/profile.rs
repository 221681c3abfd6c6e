//! The file in which `init` and `join` tell this user's command line about the agent on this machine.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use drover_model::Secret;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

use crate::api::Client;
use crate::show::{self, say};

const FILE: &str = "drover/cli.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) address: String,
    pub(crate) ca_cert: String,
    pub(crate) tls_server_name: String,
    pub(crate) token: Option<Secret>,
}

#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Current,
    /// One whose token is about to be made.
    Pending,
}

impl Slot {
    pub(crate) fn path(self) -> Result<PathBuf> {
        let folder = home("XDG_CONFIG_HOME", ".config");
        let path =
            folder.context("HOME is not set, so there is no place for the token")?.join(FILE);
        Ok(match self {
            Self::Current => path,
            Self::Pending => path.with_extension("pending"),
        })
    }

    pub(crate) fn clear(self) -> Result<()> {
        match fs::remove_file(self.path()?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}

impl Profile {
    pub(crate) fn read(slot: Slot) -> Result<Option<Self>> {
        slot.path().map_or(Ok(None), |path| Self::read_from(&path))
    }

    fn read_from(path: &Path) -> Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let read = match fs::read(path) {
            // After `su`, HOME may still be another user's.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
                return Ok(None);
            }
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    /// What it gives for one of the command line's variables.
    pub(crate) fn setting(&self, variable: &str) -> Option<String> {
        match variable {
            "NOMAD_ADDR" => Some(self.address.clone()),
            "NOMAD_CACERT" => Some(self.ca_cert.clone()),
            "NOMAD_TLS_SERVER_NAME" => Some(self.tls_server_name.clone()),
            "NOMAD_TOKEN" => self.token.as_ref().map(|token| token.expose().to_owned()),
            _ => None,
        }
    }

    pub(crate) fn client(&self) -> Client {
        Client::from_variables(&|variable| self.setting(variable))
    }

    pub(crate) fn write(&self, slot: Slot) -> Result<()> {
        write_private(&slot.path()?, &serde_json::to_vec_pretty(self)?)
    }

    /// Makes it this user's and, under `sudo`, also that of the user who has typed the command.
    pub(crate) fn make_current(&self) -> Result<()> {
        self.replace(&Slot::Current.path()?)?;
        Slot::Pending.clear()?;
        let Some((user, group, home)) = sudo_user() else { return Ok(()) };
        let as_user = || {
            // With that user's rights, so that the files are theirs and no link of theirs misleads root.
            set_thread_res_gid(group, group, group)?;
            set_thread_res_uid(user, user, user)?;
            self.replace(&home.join(".config").join(FILE))
        };
        let written = std::thread::scope(|threads| threads.spawn(as_user).join());
        if let Err(error) = written.unwrap_or_else(|_| Err(anyhow!("the attempt has panicked"))) {
            show::complain(format_args!(
                "Warning: the command line works only with sudo: {error:#}"
            ));
        }
        Ok(())
    }

    /// Another token in the file may be the only way into some cluster, so it is set aside.
    fn replace(&self, path: &Path) -> Result<()> {
        match Self::read_from(path) {
            Ok(Some(old)) if old == *self => return Ok(()),
            Ok(Some(old)) if old.token.is_some() && self.token.is_none() => return Ok(()),
            Ok(None | Some(Self { token: None, .. })) => {}
            Ok(Some(_)) | Err(_) => {
                let mut names = (1..).map(|number| path.with_extension(format!("json.{number}")));
                let aside = names.find(|name| !name.exists()).unwrap_or_default();
                fs::rename(path, &aside)
                    .with_context(|| format!("cannot move {}", path.display()))?;
                say!("==> Kept the command line's earlier settings as {}", aside.display());
            }
        }
        write_private(path, &serde_json::to_vec_pretty(self)?)?;
        let token = if self.token.is_some() {
            ", with the management token; keep a copy of it"
        } else {
            ""
        };
        say!("==> Wrote the command line's settings to {}{token}", path.display());
        Ok(())
    }
}

/// The folder that an XDG `variable` names, or else `usual` in the user's home.
pub(crate) fn home(variable: &str, usual: &str) -> Option<PathBuf> {
    let named = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    named(variable).or_else(|| Some(named("HOME")?.join(usual)))
}

/// The user for whom `sudo` runs this, with their group and home.
fn sudo_user() -> Option<(Uid, Gid, PathBuf)> {
    let id: u32 = std::env::var("SUDO_UID")
        .ok()?
        .parse()
        .ok()
        .filter(|&id| id != 0 && geteuid().is_root())?;
    // SAFETY: the entry is copied at once, and no other thread of a command looks users up.
    let (group, home) = unsafe {
        let entry = libc::getpwuid(id).as_ref().filter(|entry| !entry.pw_dir.is_null())?;
        (entry.pw_gid, OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into())
    };
    Some((Uid::from_raw(id), Gid::from_raw(group), home))
}

/// Replaces `path` whole, with a file that only this user can read.
pub(crate) fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft = path.with_extension("new");
    let writing = || {
        fs::create_dir_all(folder)?;
        let _mostly_absent = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    writing().with_context(|| format!("cannot write {}", path.display()))
}

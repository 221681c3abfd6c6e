//! The files that `writeToFile` asks for. They are written once the rendering is whole.

use std::io;

use super::go::strings::bytes_from;
use crate::blocking::unblock;
use crate::{Account, Ownership, TaskContext};

/// What a file counts for, besides its content.
const FILE_BYTES: usize = 64 << 10;

pub(super) struct SideFile {
    path: String,
    user: String,
    group: String,
    mode: u32,
    appends: bool,
    content: Vec<u8>,
}

impl SideFile {
    /// From a path, a user, a group, permissions, perhaps flags, and the content.
    pub(super) fn new(args: &[&str]) -> Result<Self, String> {
        let [path, user, group, mode, flags @ .., content] = args else {
            return Err("it takes a path, a user, a group, permissions and the content".into());
        };
        let flags = Vec::from_iter(flags.iter().flat_map(|all| all.split(',')).map(str::trim));
        if flags.iter().any(|flag| !["", "append", "newline"].contains(flag)) {
            return Err("a flag is neither `append` nor `newline`".into());
        }
        let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode <= 0o777);
        let mut content = bytes_from(content);
        content.extend(flags.contains(&"newline").then_some(b'\n'));
        Ok(Self {
            path: path.to_string(),
            user: user.to_string(),
            group: group.to_string(),
            mode: mode.ok_or("the permissions must be octal, and at most 0777")?,
            appends: flags.contains(&"append"),
            content,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        FILE_BYTES + self.path.len() + self.user.len() + self.group.len() + self.content.len()
    }

    /// Within the allocation's folder, as a destination is. With what it had before, it may have `most` bytes.
    pub(super) async fn write(self, task: &TaskContext, most: u64) -> Result<(), String> {
        let Self { path, user, group, mode, appends, mut content } = self;
        // Neither of these is shown, since they may be made of a secret.
        let place = task.place(&path).map_err(|_| "the path escapes the allocation's folder")?;
        let owner = unblock(move || id(&user, user_id).zip(id(&group, group_id))).await;
        let (uid, gid) = owner.ok_or("the node has no such user or group")?;
        let written = async {
            if appends {
                content.splice(..0, place.read(most).await?.unwrap_or_default());
            }
            task.write_file(&place, content, Ownership { mode, uid, gid }).await
        };
        written.await.map_err(|error: io::Error| error.kind().to_string())
    }
}

/// `Some(None)` for no name, and `None` for one that is not known.
fn id(name: &str, look_up: fn(&str) -> Option<u32>) -> Option<Option<u32>> {
    if name.is_empty() { Some(None) } else { name.parse().ok().or_else(|| look_up(name)).map(Some) }
}

fn user_id(name: &str) -> Option<u32> {
    Account::named(name).map(|account| account.uid)
}

fn group_id(name: &str) -> Option<u32> {
    let groups = std::fs::read_to_string("/etc/group").ok()?;
    let line = groups.lines().find(|line| line.split(':').next() == Some(name))?;
    line.split(':').nth(2)?.parse().ok()
}

//! The users and groups of an image, which need not be those of the node.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use drover_model::AllocId;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use super::Docker;
use super::engine::{Engine, PATIENCE, Refusal};
use crate::{Account, DriverError};

/// For an image's `/etc/passwd` and `/etc/group`.
const MAX_FILE_BYTES: usize = 4 << 20;
const TAR_BLOCK: usize = 512;

pub(super) struct Users {
    image: String,
    passwd: String,
    groups: String,
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.trim().split(':').collect())
}

impl Users {
    /// The engine gives files only of a container, so this makes one called `name` that never runs.
    pub(super) async fn of_image(
        docker: &Docker,
        alloc: AllocId,
        name: &str,
        image: &str,
    ) -> Result<Self, DriverError> {
        let unstarted =
            json!({ "Image": image, "Cmd": ["none"], "HostConfig": { "NetworkMode": "none" } });
        let id = docker.create(alloc, name, unstarted).await?;
        let passwd = read(&docker.engine, &id, "/etc/passwd").await;
        let groups = read(&docker.engine, &id, "/etc/group").await;
        let _is_swept_otherwise = docker.engine.remove(&id).await;
        Ok(Self { image: image.to_owned(), passwd: passwd?, groups: groups? })
    }

    /// The ids that the engine gives `USER` or `USER:GROUP`, each a name or a number. A number that
    /// the image does not list has the group 0.
    pub(super) fn account(&self, written: &str) -> Result<Account, DriverError> {
        let (user, group) = written.split_once(':').unwrap_or((written, ""));
        let user = if user.is_empty() { "0" } else { user };
        let unknown = |kind: &str, name: &str| {
            DriverError::Fatal(format!("image {} has no {kind} {name:?}", self.image))
        };
        let listed = rows(&self.passwd).find_map(|row| match row[..] {
            [name, _, uid, gid, ..] if name == user || uid == user => {
                Some((Some(name), uid.parse().ok()?, gid.parse().ok()?))
            }
            _ => None,
        });
        let (name, uid, gid) = listed
            .or_else(|| Some((None, user.parse().ok()?, 0)))
            .ok_or_else(|| unknown("user", user))?;
        let mut groups = rows(&self.groups).filter_map(|row| match row[..] {
            [name, _, gid, members] => Some((name, gid.parse::<u32>().ok()?, members)),
            _ => None,
        });
        if !group.is_empty() {
            let named = groups.find(|(name, ..)| *name == group).map(|(_, gid, _)| gid);
            let gid = named.or(group.parse().ok()).ok_or_else(|| unknown("group", group))?;
            return Ok(Account { uid, gid, groups: vec![gid] });
        }
        let further =
            groups.filter(|(.., members)| members.split(',').any(|one| Some(one) == name));
        let groups = [gid].into_iter().chain(further.map(|(_, gid, _)| gid)).collect();
        Ok(Account { uid, gid, groups })
    }
}

/// A file of a container; empty if there is none.
async fn read(engine: &Engine, container: &str, path: &str) -> Result<String, DriverError> {
    let what = format!("read the image's {path}");
    let ask = async |path: &str| -> Result<Response, Refusal> {
        let request = engine.request(Method::GET, &format!("containers/{container}/archive"));
        engine.send(request.query(&[("path", path)]).timeout(PATIENCE)).await
    };
    let mut answer = ask(path).await;
    if let Some(target) = answer.as_ref().ok().and_then(link_target) {
        answer = ask(&target).await;
    }
    let mut response = match answer {
        Err(refusal) if refusal.is_not_found() => return Ok(String::new()),
        answer => answer.map_err(|refusal| refusal.while_trying(&what))?,
    };
    let mut archive = Vec::new();
    while let Some(bytes) =
        response.chunk().await.map_err(|error| engine.lost(&error).while_trying(&what))?
    {
        archive.extend(bytes);
        if archive.len() > MAX_FILE_BYTES {
            let most = MAX_FILE_BYTES >> 20;
            return Err(DriverError::Fatal(format!("cannot {what}: it has more than {most} MiB")));
        }
    }
    Ok(String::from_utf8_lossy(first_file(&archive).unwrap_or_default()).into_owned())
}

/// Where the path that was asked for leads in the end, if it is a link.
fn link_target(response: &Response) -> Option<String> {
    let header = response.headers().get("x-docker-container-path-stat")?;
    let status: Value = serde_json::from_slice(&BASE64_STANDARD.decode(header).ok()?).ok()?;
    status["linkTarget"].as_str().filter(|target| !target.is_empty()).map(str::to_owned)
}

/// The content of the first regular file in a tar archive.
fn first_file(mut archive: &[u8]) -> Option<&[u8]> {
    loop {
        let (header, rest) = archive.split_first_chunk::<TAR_BLOCK>()?;
        let size = str::from_utf8(&header[124..136]).ok()?;
        let kind = header[156];
        let size = usize::from_str_radix(size.trim_matches(['\0', ' ']), 8).ok()?;
        if kind == b'0' {
            return rest.get(..size);
        }
        archive = rest.get(size.checked_next_multiple_of(TAR_BLOCK)?..)?;
    }
}

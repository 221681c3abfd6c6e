//! A primary group of its own for a container that runs as `nobody`.
//!
//! Any process with a container's user and primary group can read its files through `/proc`, and
//! many processes of a node are `nobody`'s.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use drover_model::AllocId;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use super::Docker;
use super::engine::{Engine, PATIENCE, Refusal};
use crate::DriverError;
use crate::account::{LOW_SPARE_GROUPS, group_of};

const NOBODY: [&str; 2] = ["nobody", "65534"];
/// For an image's `/etc/passwd` and `/etc/group`.
const MAX_FILE_BYTES: usize = 4 << 20;
const TAR_BLOCK: usize = 512;

/// Changes `body`, which is to create the container `name`. The groups that it would have had
/// become further ones. A group that the job's `user` names stays the primary one.
pub(super) async fn give_own_group(
    docker: &Docker,
    alloc: AllocId,
    name: &str,
    body: &mut Value,
) -> Result<(), DriverError> {
    let image = body["Image"].as_str().unwrap_or_default();
    let written = match body["User"].as_str().unwrap_or_default() {
        "" => {
            let found = docker.images.inspect(image).await?.unwrap_or_default();
            found["Config"]["User"].as_str().unwrap_or_default().to_owned()
        }
        given if given.contains(':') => return Ok(()),
        given => given.to_owned(),
    };
    let (user, group) = written.split_once(':').unwrap_or((&written, ""));
    if !NOBODY.contains(&user) {
        return Ok(());
    }
    let usual = if group.is_empty() {
        // The engine gives files only of a container. This one never runs, and the task's replaces it.
        let unstarted =
            json!({ "Image": image, "Cmd": ["none"], "HostConfig": { "NetworkMode": "none" } });
        let id = docker.create(alloc, name, unstarted).await?;
        let users = read(&docker.engine, &id, "/etc/passwd").await?;
        groups_of(user, &users, &read(&docker.engine, &id, "/etc/group").await?)
    } else {
        vec![group.to_owned()]
    };
    let added = body["HostConfig"]["GroupAdd"].as_array().cloned().unwrap_or_default();
    body["HostConfig"]["GroupAdd"] = usual.into_iter().map(Value::from).chain(added).collect();
    // A low id, since the engine may keep its containers in a user namespace.
    body["User"] = format!("{user}:{}", group_of(alloc, &LOW_SPARE_GROUPS)).into();
    Ok(())
}

/// The ids that the engine gives `user`. One that the image does not list has the group 0.
fn groups_of(user: &str, users: &str, groups: &str) -> Vec<String> {
    let entry =
        users.lines().find_map(|line| match line.trim().split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, ..] if name == user || uid == user => Some((name, gid)),
            _ => None,
        });
    let Some((name, primary)) = entry else { return vec!["0".into()] };
    let further =
        groups.lines().filter_map(|line| match line.trim().split(':').collect::<Vec<_>>()[..] {
            [_, _, gid, members] if members.split(',').any(|one| one == name) => Some(gid),
            _ => None,
        });
    [primary].into_iter().chain(further).map(str::to_owned).collect()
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
        let (size, kind) = (str::from_utf8(&header[124..136]).ok()?, header[156]);
        let size = usize::from_str_radix(size.trim_matches(['\0', ' ']), 8).ok()?;
        if kind == b'0' {
            return rest.get(..size);
        }
        archive = rest.get(size.checked_next_multiple_of(TAR_BLOCK)?..)?;
    }
}

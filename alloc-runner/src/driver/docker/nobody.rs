//! A primary group of its own for a container that runs as `nobody`.
//!
//! Any process with a container's user and primary group can read its files through `/proc`, and
//! many processes of a node are `nobody`'s.

use drover_model::AllocId;
use serde_json::Value;

use super::Docker;
use super::users::Users;
use crate::DriverError;
use crate::account::{LOW_SPARE_GROUPS, group_of};

const NOBODY: [&str; 2] = ["nobody", "65534"];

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
        "" => docker.images.inspect(image).await?.unwrap_or_default().config.user,
        given if given.contains(':') => return Ok(()),
        given => given.to_owned(),
    };
    let (user, group) = written.split_once(':').unwrap_or((&written, ""));
    if !NOBODY.contains(&user) {
        return Ok(());
    }
    let usual = if group.is_empty() {
        let account = Users::of_image(docker, alloc, name, image).await?.account(user)?;
        account.groups.iter().map(u32::to_string).collect()
    } else {
        vec![group.to_owned()]
    };
    let added = body["HostConfig"]["GroupAdd"].as_array().cloned().unwrap_or_default();
    body["HostConfig"]["GroupAdd"] = usual.into_iter().map(Value::from).chain(added).collect();
    // A low id, since the engine may keep its containers in a user namespace.
    body["User"] = format!("{user}:{}", group_of(alloc, &LOW_SPARE_GROUPS)).into();
    Ok(())
}

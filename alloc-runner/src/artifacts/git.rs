//! Artifacts from git, through the node's own `git`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::AsyncWriteExt;

use super::source::Source;

async fn git(folder: &Path, key: Option<&Path>, args: &[&str]) -> io::Result<()> {
    let mut command = tokio::process::Command::new("git");
    command.args(args).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    // No `file` and no `ext`, also for submodules: those would read or run what is on the node.
    command.env("GIT_ALLOW_PROTOCOL", "http:https:ssh:git").env("GIT_TERMINAL_PROMPT", "0");
    if let Some(key) = key {
        command.env("ARTIFACT_KEY", key).env(
            "GIT_SSH_COMMAND",
            r#"ssh -o BatchMode=yes -o IdentitiesOnly=yes -i "$ARTIFACT_KEY""#,
        );
    }
    let output = command
        .output()
        .await
        .map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    output.status.success().then_some(()).ok_or_else(|| {
        io::Error::other(format!(
            "git {}: {}",
            args[0],
            String::from_utf8_lossy(&output.stderr).trim()
        ))
    })
}

/// Clones into a new folder within `scratch`, and gives that.
pub(super) async fn clone(source: &Source, scratch: &Path) -> io::Result<PathBuf> {
    let (tree, key_file, reference) =
        (scratch.join("tree"), scratch.join("key"), source.option("ref"));
    if reference.is_some_and(|name| name.starts_with('-')) || source.option("checksum").is_some() {
        return Err(io::Error::other(
            "a repository takes no `checksum`, and its `ref` cannot begin with a dash",
        ));
    }
    if let Some(key) = source.option("sshkey") {
        let key = BASE64_STANDARD
            .decode(key.trim().replace(' ', "+"))
            .map_err(|_| io::Error::other("`sshkey` must be in base64"))?;
        let mut file = tokio::fs::File::options()
            .create(true)
            .write(true)
            .truncate(true)
            .mode(0o600)
            .open(&key_file)
            .await?;
        file.write_all(&key).await?;
        file.flush().await?;
    }
    let (key, mut args) =
        (source.option("sshkey").map(|_| key_file.as_path()), vec!["clone", "--quiet"]);
    if let Some(depth) = source.option("depth") {
        args.extend(["--depth", depth]);
        args.extend(reference.into_iter().flat_map(|name| ["--branch", name]));
    }
    args.extend(["--", source.url.as_str(), "tree"]);
    git(scratch, key, &args).await?;
    if let Some(name) = reference {
        git(&tree, key, &["checkout", "--quiet", name, "--"]).await?;
    }
    git(&tree, key, &["submodule", "--quiet", "update", "--init", "--recursive"])
        .await
        .map(|()| tree)
}

//! Artifacts from git, through the node's own `git`. This runs in the worker.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;

use super::source::{Login, Source};

/// The clone's name in the scratch folder.
pub(super) const TREE: &str = "tree";
const KEY_FILE: &str = "key";
/// The most bytes that are kept of what git says.
const LONGEST_OUTPUT: u64 = 64 << 10;
/// ssh finds its home in the user database, so an empty `HOME` does not keep it from those files.
const SSH: &str =
    "ssh -F /dev/null -o BatchMode=yes -o UserKnownHostsFile=/dev/null -o IdentityFile=none";
const CREDENTIAL_HELPER: &str =
    r#"!f() { printf 'username=%s\npassword=%s\n' "$ARTIFACT_USER" "$ARTIFACT_PASSWORD"; }; f"#;

struct Git<'a> {
    source: &'a Source,
    scratch: &'a Path,
    /// Without a password, which any user of the node could read in git's command line.
    url: Url,
    login: Option<Login>,
}

impl Git<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new("git");
        let key = self.source.option("sshkey").map_or("", |_| r#" -i "$ARTIFACT_KEY""#);
        let ssh = format!("{SSH}{key}");
        // What the operator passes on comes first.
        let defaults = [
            ("HOME", self.scratch.as_os_str()),
            ("TMPDIR", self.scratch.as_os_str()),
            ("GIT_CONFIG_NOSYSTEM", "1".as_ref()),
            ("GIT_SSH_COMMAND", ssh.as_ref()),
        ];
        command.envs(defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        // No `file` and no `ext`, also for submodules: those would read or run what is on the node.
        command.env("GIT_ALLOW_PROTOCOL", "http:https:ssh:git").env("GIT_TERMINAL_PROMPT", "0");
        command.env("ARTIFACT_KEY", self.scratch.join(KEY_FILE));
        if let Some(Login { user, password }) = &self.login {
            // For this origin alone, so that neither a redirect nor a submodule takes it elsewhere.
            let origin = self.url.origin().ascii_serialization();
            command.arg("-c").arg(format!("credential.{origin}.helper={CREDENTIAL_HELPER}"));
            command.env("ARTIFACT_USER", user).env("ARTIFACT_PASSWORD", password);
        }
        command
    }

    fn run(&self, folder: &Path, step: &str, args: &[&str]) -> io::Result<()> {
        let mut git = self
            .command()
            .arg(step)
            .args(args)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
        let mut said = Vec::new();
        if let Some(mut output) = git.stderr.take() {
            output.by_ref().take(LONGEST_OUTPUT).read_to_end(&mut said)?;
            io::copy(&mut output, &mut io::sink())?;
        }
        if git.wait()?.success() {
            return Ok(());
        }
        let said = self.source.redact(String::from_utf8_lossy(&said).trim());
        Err(io::Error::other(format!("git {step}: {said}")))
    }
}

/// Clones into [`TREE`] within `scratch`. This blocks.
pub(super) fn clone(source: &Source, scratch: &Path) -> io::Result<()> {
    let reference = source.option("ref");
    if reference.is_some_and(|name| name.starts_with('-')) || source.option("checksum").is_some() {
        return Err(io::Error::other(
            "a repository takes no `checksum`, and its `ref` cannot begin with a dash",
        ));
    }
    if let Some(key) = source.option("sshkey") {
        let key = BASE64_STANDARD
            .decode(key.trim().replace(' ', "+"))
            .map_err(|_| io::Error::other("`sshkey` must be in base64"))?;
        let path = scratch.join(KEY_FILE);
        File::options().create_new(true).write(true).mode(0o600).open(path)?.write_all(&key)?;
    }
    let (url, login) = source.url_and_login();
    let git = Git { source, scratch, url, login };
    let mut args = vec!["--quiet"];
    if let Some(depth) = source.option("depth") {
        args.extend(["--depth", depth]);
        args.extend(reference.into_iter().flat_map(|name| ["--branch", name]));
    }
    args.extend(["--", git.url.as_str(), TREE]);
    git.run(scratch, "clone", &args)?;
    let tree = scratch.join(TREE);
    if let Some(name) = reference {
        git.run(&tree, "checkout", &["--quiet", name, "--"])?;
    }
    git.run(&tree, "submodule", &["--quiet", "update", "--init", "--recursive"])
}

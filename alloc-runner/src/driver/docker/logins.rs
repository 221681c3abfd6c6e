//! Logins to registries, from the operator's Docker configuration file or credential helper.

use std::path::PathBuf;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::config::Policy;

const HUB: &str = "https://index.docker.io/v1/";
const HUB_HOSTS: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];
/// What every helper says of a registry that it has no login for.
const NOT_FOUND: &str = "credentials not found in native keychain";
/// The user that a helper names when its secret is a token.
const TOKEN_USER: &str = "<token>";

fn registry(repository: &str) -> &str {
    match repository.split_once('/') {
        Some((first, _)) if HUB_HOSTS.contains(&first) => HUB,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => HUB,
    }
}

fn login(registry: &str, user: &str, secret: &str) -> Value {
    match user {
        TOKEN_USER => json!({ "identitytoken": secret, "serveraddress": registry }),
        _ => json!({ "username": user, "password": secret, "serveraddress": registry }),
    }
}

/// The entries of a map in the file that are for `registry`. A key may be a URL.
fn entries<'a>(map: &'a Value, registry: &'a str) -> impl Iterator<Item = &'a Value> {
    fn host(key: &str) -> &str {
        let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next());
        host.filter(|host| !HUB_HOSTS.contains(host)).unwrap_or(HUB)
    }
    let all = map.as_object().into_iter().flatten();
    all.filter(move |(key, _)| host(key) == host(registry)).map(|(_, entry)| entry)
}

fn in_file(file: &Value, registry: &str) -> Option<Value> {
    entries(&file["auths"], registry).find_map(|entry| {
        let text = |key: &str| entry[key].as_str().filter(|text| !text.is_empty());
        if let Some(token) = text("identitytoken") {
            return Some(login(registry, TOKEN_USER, token));
        }
        let Some(encoded) = text("auth") else {
            return Some(login(registry, text("username")?, text("password")?));
        };
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| login(registry, user, password))
    })
}

async fn from_helper(helper: &str, registry: &str) -> Result<Option<Value>, String> {
    let program = format!("docker-credential-{helper}");
    let asking = async {
        let mut command = tokio::process::Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            let _need_not_read_it = input.write_all(registry.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let answer = asking.await.map_err(|error| format!("{program}: {error}"))?;
    if !answer.status.success() {
        // A helper gives its reason in the place of its answer.
        let said = String::from_utf8_lossy(&answer.stdout);
        let said = said.lines().next().filter(|line| !line.starts_with('{')).unwrap_or_default();
        return match said.trim() {
            NOT_FOUND => Ok(None),
            "" => Err(format!("{program} has failed for {registry}: {}", answer.status)),
            reason => Err(format!("{program} has failed for {registry}: {reason:.200}")),
        };
    }
    let found: Value = serde_json::from_slice(&answer.stdout)
        .map_err(|_| format!("the answer of {program} is not JSON"))?;
    let [user, secret] = ["Username", "Secret"].map(|key| found[key].as_str().unwrap_or_default());
    Ok((!secret.is_empty()).then(|| login(registry, user, secret)))
}

/// The login for `repository` as the engine takes it, if the operator has one.
///
/// The file is read as Docker reads it: a helper that it names takes the place of its `auths`.
pub(super) async fn stored(policy: &Policy, repository: &str) -> Result<Option<Value>, String> {
    let read = |path: &PathBuf| {
        std::fs::read(path)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(|error| format!("{}: {error}", path.display()))
    };
    let file: Value = policy.auth_file.as_ref().map(read).transpose()?.unwrap_or_default();
    let registry = registry(repository);
    let helper = entries(&file["credHelpers"], registry).next().unwrap_or(&file["credsStore"]);
    let found = match helper.as_str().filter(|helper| !helper.is_empty()) {
        Some(helper) => from_helper(helper, registry).await?,
        None => in_file(&file, registry),
    };
    match (found, &policy.auth_helper) {
        (None, Some(helper)) => from_helper(helper, registry).await,
        (found, _) => Ok(found),
    }
}

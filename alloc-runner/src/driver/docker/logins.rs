//! Logins to registries, from the operator's Docker configuration file or credential helper.

use std::path::PathBuf;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::config::Policy;

const HUB: &str = "https://index.docker.io/v1/";
/// The user that a helper names when its secret is a token.
const TOKEN_USER: &str = "<token>";

fn registry(repository: &str) -> &str {
    match repository.split_once('/') {
        Some(("docker.io" | "index.docker.io" | "registry-1.docker.io", _)) | None => HUB,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        Some(_) => HUB,
    }
}

fn login(registry: &str, user: &str, secret: &str) -> Value {
    match user {
        TOKEN_USER => json!({ "identitytoken": secret, "serveraddress": registry }),
        _ => json!({ "username": user, "password": secret, "serveraddress": registry }),
    }
}

fn in_file(file: &Value, registry: &str) -> Option<Value> {
    // A key may be a URL.
    fn host(key: &str) -> Option<&str> {
        key.rsplit("://").next()?.split('/').next()
    }
    let entries = file["auths"].as_object()?.iter();
    entries.filter(|(key, _)| host(key) == host(registry)).find_map(|(_, entry)| {
        if let Some(token) = entry["identitytoken"].as_str().filter(|token| !token.is_empty()) {
            return Some(login(registry, TOKEN_USER, token));
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| login(registry, user, password))
    })
}

async fn from_helper(helper: &str, registry: &str) -> Result<Value, String> {
    let program = format!("docker-credential-{helper}");
    let asking = async {
        let mut command = tokio::process::Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(registry.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let answer = asking.await.map_err(|error| format!("{program}: {error}"))?;
    let found: Value = serde_json::from_slice(&answer.stdout)
        .map_err(|_| format!("{program} has none for {registry}"))?;
    let [user, secret] = ["Username", "Secret"].map(|key| found[key].as_str().unwrap_or_default());
    Ok(login(registry, user, secret))
}

/// The login for `repository` as the engine takes it, if the operator has one.
pub(super) async fn stored(policy: &Policy, repository: &str) -> Result<Option<Value>, String> {
    let read = |path: &PathBuf| {
        std::fs::read(path)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(|error| format!("{}: {error}", path.display()))
    };
    let file: Value = policy.auth_file.as_ref().map(read).transpose()?.unwrap_or_default();
    let registry = registry(repository);
    let helper = file["credHelpers"][registry].as_str().or(file["credsStore"].as_str());
    match (in_file(&file, registry), helper.or(policy.auth_helper.as_deref())) {
        (None, Some(helper)) => from_helper(helper, registry).await.map(Some),
        (found, _) => Ok(found),
    }
}

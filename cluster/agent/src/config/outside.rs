//! The settings with which the `consul` and `vault` blocks both reach their service.

use std::path::{Path, PathBuf};

use drover_model::ClientTls;
use drover_model::job::Identity;

use crate::hcl1::Section;

/// At any depth, in order. A link to a folder is not followed, since it may lead in a circle.
pub(super) fn files_below(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_below(&entry.path())?);
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

pub(super) fn client_tls(section: &mut Section<'_>) -> ClientTls {
    let mut tls = ClientTls::default();
    let folder = section.with("ca_path", |folder| files_below(folder.as_ref()));
    tls.ca_files = section.get("ca_file").into_iter().chain(folder.into_iter().flatten()).collect();
    tls.identity = section.get("cert_file").zip(section.get("key_file"));
    if section.has("cert_file") != section.has("key_file") {
        section.refuse("cert_file", "and `key_file` go together");
    }
    tls
}

/// The identity that the servers give to the tasks or services which have none for this purpose.
pub(super) fn identity(section: &mut Section<'_>, key: &'static str) -> Option<Identity> {
    let is_given = section.has(key);
    section.block(key, |block| {
        let mut identity = Identity::default();
        identity.audience = block.list("aud", str::parse);
        block.set("ttl", &mut identity.ttl);
        block.set("env", &mut identity.env);
        block.set("file", &mut identity.file);
        block.set("filepath", &mut identity.filepath);
        block.unsupported(&["extra_claims"]);
        is_given.then_some(identity)
    })
}

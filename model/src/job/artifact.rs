//! What is downloaded for a task.

use super::Labels;
use super::check::Check;
use crate::block::{job_block, words};

words! {
    /// What an artifact's destination is.
    pub enum ArtifactMode {
        /// A folder into which the artifact goes, whether it is a file or a folder.
        Any = "any",
        /// The file itself.
        File = "file",
        /// The folder itself.
        Dir = "dir",
    }
}

job_block! {
    /// Something that is downloaded before a task starts.
    pub struct Artifact {
        /// Its URL.
        source "GetterSource": String,
        /// Where it goes, in the task's folder.
        destination "RelativeDest": String,
        /// What the destination is.
        mode "GetterMode": ArtifactMode = ArtifactMode::Any,
        /// Settings of the download, such as `checksum`.
        options "GetterOptions": Labels,
        /// The request's headers.
        headers "GetterHeaders": Labels,
        /// Whether to skip verifying the server's certificate.
        insecure "GetterInsecure": bool,
        /// Whether the task's user comes to own it.
        chown "Chown": bool,
    }
}

impl Artifact {
    pub(super) fn fill_defaults(&mut self) {
        if self.destination.is_empty() {
            let name = self.source.rsplit('/').next().filter(|_| self.mode == ArtifactMode::File);
            self.destination = format!("local/{}", name.unwrap_or_default());
        }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        check.require("GetterSource", !self.source.is_empty(), "the artifact needs a `source`");
        check.require_within("RelativeDest", &self.destination);
    }
}

//! Storage that outlives an allocation.

use super::Group;
use super::check::Check;
use crate::block::{job_block, words};
use crate::{Diagnostic, Period};

words! {
    /// Where a volume comes from.
    pub enum VolumeType {
        /// A folder that the node offers.
        Host = "host",
        /// A storage plugin.
        Csi = "csi",
    }
}

job_block! {
    /// A volume that a group asks for.
    pub struct Volume {
        /// What its tasks call it.
        name "Name": String,
        /// Where it comes from.
        kind "Type": VolumeType = VolumeType::Host,
        /// Its name there.
        source "Source": String,
        /// Whether the group only reads it.
        read_only "ReadOnly": bool,
        /// Whether each allocation has its own, called `SOURCE[INDEX]`.
        per_alloc "PerAlloc": bool,
        /// Whether a replacement must get the same one.
        sticky "Sticky": bool,
        /// Who else may use it meanwhile.
        access_mode "AccessMode": String,
        /// `file-system` or `block-device`.
        attachment_mode "AttachmentMode": String,
        /// How a plugin mounts it.
        mount_options "MountOptions": Option<MountOptions>,
    }
}

job_block! {
    /// How a storage plugin mounts a volume.
    pub struct MountOptions {
        /// The file system.
        fs_type "FSType": String,
        /// The flags of `mount`.
        mount_flags "MountFlags": Vec<String>,
    }
}

job_block! {
    /// Where a task sees one of its group's volumes.
    pub struct VolumeMount {
        /// The volume's name in the group.
        volume "Volume": String,
        /// The path in the task.
        destination "Destination": String,
        /// Whether the task only reads it.
        read_only "ReadOnly": bool,
        /// `private`, `host-to-task` or `bidirectional`.
        propagation_mode "PropagationMode": String = "private".into(),
        /// `z` or `Z`.
        selinux_label "SELinuxLabel": String,
    }
}

job_block! {
    /// Makes a task a storage plugin.
    pub struct CsiPlugin {
        /// The plugin's name.
        id "ID": String,
        /// `node`, `controller` or `monolith`.
        kind "Type": String,
        /// Where its socket is.
        mount_dir "MountDir": String = "/csi".into(),
        /// Where it mounts volumes.
        stage_publish_base_dir "StagePublishBaseDir": String = "/local/csi".into(),
        /// How long it may take to answer.
        health_timeout "HealthTimeout": Period = Period::from_secs(30),
    }
}

impl VolumeMount {
    pub(super) fn check(&self, group: &Group, check: &mut Check<'_>) {
        if !group.volumes.contains_key(&self.volume) {
            let unknown = Diagnostic::error(format!("the group has no volume {:?}", self.volume));
            check
                .field("Volume")
                .push(unknown.suggest(&self.volume, group.volumes.keys().map(String::as_str)));
        }
    }
}

//! The `client` block's `device` blocks and `custom_resources`.

use std::path::PathBuf;

use drover_alloc_runner::{DeclaredDevices, DeclaredGroup};
use drover_client::ClientConfig;
use drover_model::{DeviceAttribute, DeviceGroup, check_counts};

use crate::hcl1::Section;

pub(super) fn read(section: &mut Section<'_>, config: &mut ClientConfig) {
    let mut bad_names = Vec::new();
    section.named("device", |name, settings| {
        let mut declared = group(settings);
        match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [vendor, kind, model] => {
                declared.group.vendor = vendor.into();
                declared.group.kind = kind.into();
                declared.group.model = model.into();
                config.devices.push(declared);
            }
            _ => bad_names.push(name.to_owned()),
        }
    });
    for name in bad_names {
        section
            .refuse("device", format!("{name:?} needs a name of the form \"vendor/type/model\""));
    }
    if let Err(error) = DeclaredDevices::new(config.devices.clone()) {
        section.refuse("device", format!("is wrong: {error}"));
    }

    for (name, count) in section.labels("custom_resources") {
        match count.parse() {
            Ok(count) => drop(config.node.custom_resources.insert(name, count)),
            Err(_) => section.refuse(
                "custom_resources",
                format!("must give {name:?} a whole number from 0 to {}, not {count:?}", u32::MAX),
            ),
        }
    }
    if let Err(error) = check_counts(&config.node.custom_resources) {
        section.refuse("custom_resources", format!("is wrong: {error}"));
    }
}

/// All but its name.
fn group(settings: &mut Section<'_>) -> DeclaredGroup {
    let ids = settings.list("ids", str::parse::<String>);
    let mut declared = DeclaredGroup::from(DeviceGroup::new("", "", "", ids));
    let attributes = settings.labels("attributes").into_iter();
    declared.group.attributes =
        attributes.map(|(name, text)| (name, DeviceAttribute::parse(&text))).collect();
    declared.env = settings.get("env");
    declared.files = settings.lists("files", str::parse::<PathBuf>);
    declared.common_files = settings.list("common_files", str::parse::<PathBuf>);
    declared
}

//! `quota`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use drover_model::{QuotaLimit, QuotaSpec};
use serde_json::{Value, json};

use super::done;
use super::node_pool::Language;
use crate::api::{Client, decode};
use crate::job_file;
use crate::records::Scope;
use crate::show::{self, Format, row, say};

const EXAMPLE: &str = include_str!("quota.hcl");

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Quota {
    /// List the quotas
    List(Format),
    /// Add or replace a quota, from a file such as `quota init` writes
    Apply {
        /// The file is JSON, which is also recognised without this
        #[arg(long = "json")]
        _json: bool,
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Write an example of a quota's file
    Init {
        /// The file's language
        #[arg(long, value_enum, default_value = "hcl")]
        out: Language,
        /// The same as -out json
        #[arg(long, conflicts_with = "out")]
        json: bool,
        /// The file to write, which must not exist [default: spec.hcl or spec.json]
        file: Option<PathBuf>,
    },
    /// Print a quota and its usage in each region as JSON
    Inspect {
        #[command(flatten)]
        format: Format,
        /// The quota
        name: String,
    },
    /// Show a quota's limits, and how much of them is in use
    Status {
        #[command(flatten)]
        format: Format,
        /// The quota
        name: String,
    },
    /// Remove a quota that no namespace names
    Delete {
        /// The quota
        name: String,
    },
}

impl Quota {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List(format) => {
                let row = |quota: &Scope| row![quota.name, quota.description];
                format.list(api.get("quotas"), "quotas", "Name|Description", row).await
            }
            Self::Apply { file, .. } => {
                let quota =
                    drover_jobspec::quota(&file.display().to_string(), job_file::read(&file)?)?;
                api.put("quota", quota.clone()).send().await?;
                done(format_args!("Successfully applied quota specification {}!", quota["Name"]))
            }
            Self::Init { out, json, file } => init(if json { Language::Json } else { out }, file),
            Self::Inspect { format, name } => {
                let spec = api.get(&format!("quota/{name}")).json().await?;
                let Usages { by_region, errors } = usages(api, &decode(spec.clone())?).await;
                let all = json!({ "Spec": spec, "Usages": by_region, "UsageLookupErrors": errors });
                format.print_raw(&all).map(|()| 0)
            }
            Self::Status { format, name } => {
                let mut is_whole = true;
                let print = async |quota: QuotaSpec| {
                    let QuotaSpec { name, description, limits, .. } = &quota;
                    let count = limits.len();
                    show::fields(&[
                        ("Name", name),
                        ("Description", description),
                        ("Limits", &count),
                    ]);
                    is_whole = show_limits(api, &quota).await;
                    Ok(())
                };
                format.print(api.get(&format!("quota/{name}")), print).await?;
                Ok(u8::from(!is_whole))
            }
            Self::Delete { name } => {
                api.delete(&format!("quota/{name}")).send().await?;
                done(format_args!("Successfully deleted quota {name:?}!"))
            }
        }
    }
}

fn init(language: Language, file: Option<PathBuf>) -> Result<u8> {
    let (usual, text) = match language {
        Language::Hcl => ("spec.hcl", EXAMPLE.to_owned()),
        Language::Json => ("spec.json", format!("{:#}\n", drover_jobspec::quota("", EXAMPLE)?)),
    };
    let path = file.unwrap_or_else(|| usual.into());
    File::create_new(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    done(format_args!("Example quota specification written to {}", path.display()))
}

/// What each region that a quota limits has said of its usage, or why it has not.
#[derive(Default)]
struct Usages {
    by_region: BTreeMap<String, Value>,
    errors: BTreeMap<String, String>,
}

async fn usages(api: &Client, quota: &QuotaSpec) -> Usages {
    let mut usages = Usages::default();
    for QuotaLimit { region, .. } in &quota.limits {
        let request = api.get(&format!("quota/usage/{}", quota.name)).with("region", region);
        match request.json().await {
            Ok(usage) => drop(usages.by_region.insert(region.clone(), usage)),
            Err(error) => drop(usages.errors.insert(region.clone(), error.to_string())),
        }
    }
    usages
}

/// Prints the limits of `quota` beside their usage. Returns whether every region has answered.
pub(super) async fn show_limits(api: &Client, quota: &QuotaSpec) -> bool {
    let Usages { by_region, errors } = usages(api, quota).await;
    let mut amounts = Vec::new();
    let mut counts = Vec::new();
    for QuotaLimit { region, resources: allowed } in &quota.limits {
        let used = by_region.get(region).and_then(|it| it["Used"].as_object()?.values().next());
        let used = used.map_or(&Value::Null, |used| &used["RegionLimit"]);
        let number = |used: &Value| used.as_f64().map_or("-".into(), |used| used.to_string());
        let amount = |used: &Value, most: i64| match most {
            0 => format!("{} / inf", number(used)),
            most => format!("{} / {}", number(used), most.max(0)),
        };
        amounts.push(row![
            region,
            amount(&used["CPU"], allowed.cpu_mhz),
            amount(&used["Cores"], allowed.cores),
            amount(&used["MemoryMB"], allowed.memory_mb),
            amount(&used["MemoryMaxMB"], allowed.memory_max_mb),
            amount(&used["Storage"]["VariablesMB"], allowed.storage.variables_mb)
        ]);
        for (position, device) in allowed.devices.iter().enumerate() {
            let usage =
                format!("{} / {}", number(&used["Devices"][position]["Amount"]), device.count);
            counts.push(row![region, "device", device.name, usage]);
        }
        for (name, most) in &allowed.custom {
            let usage = format!("{} / {most}", number(&used["Custom"][name]));
            counts.push(row![region, "custom", name, usage]);
        }
    }
    if !amounts.is_empty() {
        say!("\nQuota Limits");
        let titles = "Region|CPU Usage|Core Usage|Memory Usage|Memory Max Usage|Variables Usage";
        show::table(titles, amounts);
    }
    if !counts.is_empty() {
        say!("\nDevices and Custom Resources");
        show::table("Region|Kind|Name|Usage", counts);
    }
    for (region, error) in &errors {
        show::complain(format_args!("The usage in region {region:?} is not known: {error}"));
    }
    errors.is_empty()
}

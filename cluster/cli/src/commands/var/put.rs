//! `var put`.

use anyhow::{Context, Result, bail};
use clap::Args;
use drover_model::Variable;
use drover_model::job::Labels;
use serde_json::{Value, json};

use super::explain;
use super::output::Output;
use crate::api::Client;
use crate::job_file;
use crate::show::{self, cell};

#[derive(Args)]
pub(crate) struct Put {
    /// Replace it whatever its index
    #[arg(long, conflicts_with = "check_index")]
    force: bool,
    /// The modify index that it must have; by default that in its file, or that it is new
    #[arg(long)]
    check_index: Option<u64>,
    /// The file's language, which is also recognised without this
    #[arg(long = "in", value_parser = ["hcl", "json"])]
    _language: Option<String>,
    #[command(flatten)]
    output: Output,
    /// [PATH] [@FILE or -] [KEY=VALUE]...; a value may be @FILE or -, and an empty one drops its key
    #[arg(required = true)]
    arguments: Vec<String>,
}

/// The file that `argument` stands for, if it does.
fn file(argument: &str) -> Option<&std::path::Path> {
    argument.strip_prefix('@').or((argument == "-").then_some("-")).map(AsRef::as_ref)
}

impl Put {
    pub(super) async fn run(self, api: &Client, namespace_flag: Option<&str>) -> Result<u8> {
        let mut arguments = self.arguments.iter().map(String::as_str).peekable();
        let path = arguments.next_if(|first| file(first).is_none());
        let written = match arguments.next_if(|next| file(next).is_some()).and_then(file) {
            Some(file) => {
                drover_jobspec::variable(&file.display().to_string(), job_file::read(file)?)?
            }
            None => Value::Null,
        };
        let mut items: Labels = written["Items"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), cell(value)))
            .collect();
        for (position, argument) in arguments.enumerate() {
            // By its position, since what was typed may be a secret.
            match argument
                .split_once('=')
                .with_context(|| format!("item {} is not written KEY=VALUE", position + 1))?
            {
                (name, "") => items.remove(name),
                (name, value) => items.insert(
                    name.to_owned(),
                    file(value).map_or_else(
                        || {
                            Ok(value
                                .strip_prefix('\\')
                                .filter(|rest| rest.starts_with('@'))
                                .unwrap_or(value)
                                .to_owned())
                        },
                        job_file::text,
                    )?,
                ),
            };
        }
        let Some(path) = path.or(written["Path"].as_str()) else {
            bail!("the variable needs a path")
        };
        Variable::key_warning(&items)
            .into_iter()
            .for_each(|warning| show::complain(format_args!("Warning: {warning}")));
        let expected = (!self.force)
            .then(|| self.check_index.or(written["ModifyIndex"].as_u64()).unwrap_or(0));
        let request = api
            .put(&format!("var/{}", path.trim_matches('/')), json!({ "Items": items }))
            .maybe("cas", expected);
        let request = request
            .maybe("namespace", written["Namespace"].as_str().filter(|_| namespace_flag.is_none()));
        self.output.written(&request.json().await.map_err(|error| explain(error, expected))?)
    }
}

//! The forms in which variables are printed.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use drover_model::Timestamp;
use serde_json::Value;

use crate::show::{self, Format, cell, row, say};

#[derive(Args)]
pub(crate) struct Output {
    /// The form of the output; by default a table on a terminal, and JSON elsewhere
    #[arg(long)]
    out: Option<Form>,
    /// The Go template, for -out=go-template
    #[arg(long)]
    template: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Form {
    Table,
    Json,
    Hcl,
    GoTemplate,
    Terse,
    None,
}

pub(super) fn is_for_a_person() -> bool {
    std::io::stdout().is_terminal()
}

fn time(nanos: &Value) -> String {
    show::time(Timestamp::from_nanos(nanos.as_i64().unwrap_or(0)))
}

impl Output {
    /// Prints the forms that need only the JSON, and returns any other for the caller to print.
    fn general(&self, json: &Value) -> Result<Option<Form>> {
        let usual = if self.template.is_some() {
            Form::GoTemplate
        } else if is_for_a_person() {
            Form::Table
        } else {
            Form::Json
        };
        match self.out.unwrap_or(usual) {
            form if (form == Form::GoTemplate) != self.template.is_some() => {
                bail!("-template goes with -out=go-template")
            }
            Form::Json | Form::GoTemplate => {
                Format { template: self.template.clone(), ..Format::default() }
                    .print_raw(json)
                    .map(|()| None)
            }
            Form::None => Ok(None),
            other => Ok(Some(other)),
        }
    }

    /// What was just written is not shown to a person unasked: it holds secrets.
    pub(super) fn written(&self, variable: &Value) -> Result<u8> {
        if self.out.is_none() && self.template.is_none() && is_for_a_person() {
            return crate::commands::done(format_args!(
                "Wrote variable {} with modify index {}",
                variable["Path"], variable["ModifyIndex"]
            ));
        }
        self.variable(variable)
    }

    pub(super) fn variable(&self, variable: &Value) -> Result<u8> {
        let items = || variable["Items"].as_object().into_iter().flatten();
        let quoted = |text: &Value| text.to_string().replace("${", "$${").replace("%{", "%%{");
        match self.general(variable)? {
            None => {}
            Some(Form::Terse) => say!("{}", cell(&variable["Path"])),
            Some(Form::Hcl) => {
                say!(
                    "namespace    = {}\npath         = {}\nmodify_index = {}\n\nitems = {{",
                    variable["Namespace"],
                    variable["Path"],
                    variable["ModifyIndex"]
                );
                items().for_each(|(name, value)| {
                    say!("  {} = {}", quoted(&name.as_str().into()), quoted(value))
                });
                say!("}}");
            }
            Some(_) => {
                show::record(
                    variable,
                    "Namespace|Path",
                    &[
                        ("Create Time", time(&variable["CreateTime"])),
                        ("Modify Time", time(&variable["ModifyTime"])),
                        ("Check Index", cell(&variable["ModifyIndex"])),
                    ],
                );
                say!("\nItems");
                show::labels(items().map(|(name, value)| (name, cell(value))));
            }
        }
        Ok(0)
    }

    pub(super) fn list(&self, list: &Value, with_namespaces: bool) -> Result<u8> {
        let all = list.as_array().map_or(&[][..], Vec::as_slice);
        match self.general(list)? {
            None => {}
            Some(Form::Hcl) => bail!("a list has no HCL form"),
            Some(Form::Terse) if with_namespaces => all
                .iter()
                .for_each(|found| say!("{}|{}", cell(&found["Namespace"]), cell(&found["Path"]))),
            Some(Form::Terse) => all.iter().for_each(|found| say!("{}", cell(&found["Path"]))),
            Some(_) if all.is_empty() => say!("No variables found"),
            Some(_) => show::table(
                "Namespace|Path|Last Updated",
                all.iter().map(|found| {
                    row![
                        cell(&found["Namespace"]),
                        cell(&found["Path"]),
                        time(&found["ModifyTime"])
                    ]
                }),
            ),
        }
        Ok(0)
    }
}

//! `-json`, `-t` and `-verbose`.

use std::fmt::Display;

use anyhow::{Context, Result};
use clap::Args;
use serde::de::DeserializeOwned;

use super::say;
use crate::api::{Request, decode};
use crate::streams::Answers;

#[derive(Args, Clone, Default)]
pub(crate) struct Format {
    /// Print the API's JSON
    #[arg(long, conflicts_with = "template")]
    pub(crate) json: bool,
    /// Print the API's JSON through a Go template
    #[arg(short = 't')]
    pub(crate) template: Option<String>,
    /// Show whole ids, and more
    #[arg(long)]
    pub(crate) verbose: bool,
}

impl Format {
    pub(crate) fn id(&self, id: &dyn Display) -> String {
        if self.verbose { id.to_string() } else { id.to_string().chars().take(8).collect() }
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.json || self.template.is_some()
    }

    pub(crate) fn print_raw(&self, json: &serde_json::Value) -> Result<()> {
        let Some(template) = &self.template else {
            say!("{json:#}");
            return Ok(());
        };
        say!(
            "{}",
            gotmpl::execute(template, &gotmpl::to_value(json)?)
                .context("the template does not work")?
        );
        Ok(())
    }

    /// Prints the answer raw if that was asked for, and else gives it to `show`.
    pub(crate) async fn print<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
        show: impl AsyncFnOnce(T) -> Result<()>,
    ) -> Result<u8> {
        let json = request.page().await?;
        if self.is_raw() { self.print_raw(&json) } else { show(decode(json)?).await }.map(|()| 0)
    }

    /// Like [`Self::print`], for a list that is shown as a table.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
        what: &str,
        titles: &str,
        row: impl Fn(&T) -> Vec<String>,
    ) -> Result<u8> {
        self.print(request, async |records: Vec<T>| {
            if records.is_empty() {
                say!("No {what} found")
            } else {
                super::table(titles, records.iter().map(row))
            }
            Ok(())
        })
        .await
    }
}

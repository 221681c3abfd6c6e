//! What a form has sent.

use std::fmt::Display;
use std::str::FromStr;

use crate::host::{Api, Refusal};

pub(super) struct Form(pub(super) Vec<(String, String)>);

impl Form {
    pub(super) async fn read(api: &Api) -> Result<Self, Refusal> {
        let body = api.body().await?;
        // Browsers send every line break as CRLF.
        let fields = form_urlencoded::parse(&body)
            .map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")));
        Ok(Self(fields.collect()))
    }

    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Empty if there is no such field.
    pub(super) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let text = Some(self.text(name).trim()).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|cause| Refusal::invalid(format!("{name}: {cause}"))))
            .transpose()
    }
}

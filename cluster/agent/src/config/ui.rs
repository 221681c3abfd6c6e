//! The `ui` block.

use crate::hcl1::Section;

/// What the web page shows besides the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UiSettings {
    /// A few words at the top of every page, such as `Production`.
    pub label: String,
    /// The colour of the label's text, as CSS writes it.
    pub label_color: Option<String>,
    /// The label's background colour.
    pub label_background: Option<String>,
    /// Where Consul's own web page is.
    pub consul_url: Option<String>,
    /// Where Vault's own web page is.
    pub vault_url: Option<String>,
}

pub(super) fn read(section: &mut Section<'_>) -> Option<UiSettings> {
    let mut ui = UiSettings::default();
    section.block("label", |label| {
        label.set("text", &mut ui.label);
        ui.label_color = label.with("text_color", colour);
        ui.label_background = label.with("background_color", colour);
    });
    ui.consul_url = section.block("consul", |consul| consul.with("ui_url", url));
    ui.vault_url = section.block("vault", |vault| vault.with("ui_url", url));
    section.without_effect(&["show_cli_hints"]);
    section.unsupported(&["content_security_policy"]);
    let is_enabled = section.get("enabled").unwrap_or(cfg!(feature = "ui"));
    if is_enabled && !cfg!(feature = "ui") {
        section.refuse("enabled", "cannot be true: this program was built without the web page");
    }
    is_enabled.then_some(ui)
}

fn colour(text: &str) -> Result<String, &'static str> {
    let is_colour =
        text.chars().all(|letter| letter.is_ascii_alphanumeric() || "#(),.% ".contains(letter));
    is_colour.then(|| text.to_owned()).ok_or("it is not a colour, such as yellow or #ffcc00")
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_url = text.starts_with("http://") || text.starts_with("https://");
    is_url.then(|| text.to_owned()).ok_or("it must begin with http:// or https://")
}

//! Where Nomad's cron expressions differ from those of the `croner` crate.

const MONTHS: &str =
    "january february march april may june july august september october november december";
const DAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";

/// Translates an expression for `croner`, with all seven fields. An invalid one stays invalid.
pub(super) fn translate(text: &str) -> String {
    let mut fields: Vec<&str> = text.split_whitespace().collect();
    // A sixth field is the year, and only with a seventh do seconds come first.
    match fields.len() {
        5 => fields = [&["0"], fields.as_slice(), &["*"]].concat(),
        6 => fields.insert(0, "0"),
        7 => {}
        _ => return text.to_owned(),
    }
    let translate_field = |(position, field): (usize, &str)| {
        let field = field.to_lowercase();
        let items = field.split(',').filter(|item| !item.is_empty()).map(|item| match position {
            _ if item == "?" => "*".to_owned(),
            4 => shorten(item, MONTHS),
            5 => weekdays(&shorten(item, DAYS)),
            // Steps count from the first year that there is.
            6 => item.replace("*/", "1970/"),
            _ => item.to_owned(),
        });
        let translated = Vec::from_iter(items).join(",");
        if translated.is_empty() { field } else { translated }
    };
    Vec::from_iter(fields.into_iter().enumerate().map(translate_field)).join(" ")
}

/// Cuts each of `names` down to its first three letters.
fn shorten(item: &str, names: &str) -> String {
    names.split(' ').fold(item.to_owned(), |item, name| item.replace(name, &name[..3]))
}

/// An open range ends on Saturday, and a Sunday that ends a range is the seventh day.
fn weekdays(item: &str) -> String {
    let (range, step) = item.split_at(item.find('/').unwrap_or(item.len()));
    let is_sunday = |day: &str| matches!(day, "0" | "sun");
    match range.split_once('-') {
        Some((first, last)) if is_sunday(last) && !is_sunday(first) => format!("{first}-7{step}"),
        Some((first, last)) if is_sunday(last) => format!("{first}-0{step}"),
        None if range == "7" && !step.is_empty() => format!("0-6{step}"),
        None if !step.is_empty() && !matches!(range, "*" | "") => format!("{range}-6{step}"),
        _ => item.to_owned(),
    }
}

//! The result of a template with `env = true`.

use drover_model::job::Labels;

/// Reads lines of `NAME=VALUE`. An error never quotes a value, which may be a secret.
pub(super) fn parse(text: &str) -> Result<Labels, String> {
    let lines = text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(line, number)| {
            variable(line).map_err(|problem| format!("line {number} of the result {problem}"))
        })
        .collect()
}

fn variable(line: &str) -> Result<(String, String), &'static str> {
    let (name, mut rest) = line
        .strip_prefix("export ")
        .unwrap_or(line)
        .split_once('=')
        .map(|(name, rest)| (name.trim(), rest.trim()))
        .ok_or("has no `=`")?;
    if name.is_empty()
        || name.contains(|letter: char| !letter.is_ascii_alphanumeric() && !"_./-".contains(letter))
    {
        return Err("does not begin with a variable's name");
    }
    let mut value = String::new();
    loop {
        let (bare, special) = rest.split_at(rest.find(['"', '\'', '#']).unwrap_or(rest.len()));
        if special.is_empty() || special.starts_with('#') {
            return Ok((name.to_owned(), value + bare.trim_end()));
        }
        value.push_str(bare);
        rest = if let Some(quoted) = special.strip_prefix('\'') {
            let (inner, after) =
                quoted.split_once('\'').ok_or("has an unmatched `'`; `toJSON` quotes any value")?;
            value.push_str(inner);
            after
        } else {
            let mut quoted = serde_json::Deserializer::from_str(special).into_iter::<String>();
            value.push_str(
                &quoted
                    .next()
                    .and_then(Result::ok)
                    .ok_or("has an unmatched `\"` or a wrong escape; `toJSON` quotes any value")?,
            );
            &special[quoted.byte_offset()..]
        };
    }
}

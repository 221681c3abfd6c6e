//! Nomad's flags take one dash, and its switches take `=true` and `=false`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use clap::Command;

/// Rewrites such arguments to those that clap reads.
pub(crate) fn with_two_dashes(
    root: &Command,
    mut given: impl Iterator<Item = OsString>,
) -> Vec<OsString> {
    let (mut command, mut rewritten) = (Cow::Borrowed(root), Vec::from_iter(given.next()));
    let mut given = given.peekable();
    // To Nomad's users, and so under a link of that name, `init` is short for `job init`.
    let is_nomad = rewritten.first().is_some_and(|name| Path::new(name).ends_with("nomad"));
    let job = (is_nomad && given.peek().is_some_and(|word| word == "init")).then(|| "job".into());
    let mut given = job.into_iter().chain(given);
    let mut words = 0;
    while let Some(argument) = given.next() {
        let text = argument.to_str().unwrap_or_default();
        let flag = text
            .strip_prefix("--")
            .or(text.strip_prefix('-'))
            .filter(|flag| flag.starts_with(char::is_alphabetic));
        let Some(flag) = flag else {
            words += 1;
            if let Cow::Borrowed(outer) = command
                && let Some(inner) = outer.find_subcommand(text)
            {
                (command, words) = (with_flags(inner), 0);
            }
            // Once a command for a task has begun, the flags are that command's.
            let is_last_flag = text == "--"
                || command
                    .get_positionals()
                    .position(clap::Arg::is_trailing_var_arg_set)
                    .is_some_and(|position| words > position);
            rewritten.push(argument);
            rewritten.extend(given.by_ref().take(if is_last_flag { usize::MAX } else { 0 }));
            continue;
        };
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let is_named = |known: &&clap::Arg| {
            known.get_long() == Some(name)
                || known.get_short().is_some_and(|letter| name.chars().eq([letter]))
        };
        let known = command.get_arguments().chain(root.get_arguments()).find(is_named);
        let mut flag =
            OsString::from(format!("{}{name}", if name.len() == 1 { "-" } else { "--" }));
        match (
            known.map(|known| known.get_action().takes_values() && !known.is_require_equals_set()),
            value,
        ) {
            (Some(true), None) => {
                flag.extend(given.next().iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]))
            }
            (Some(false), Some("true" | "false"))
                if known.is_some_and(|known| !known.get_action().takes_values()) =>
            {
                rewritten.extend((value == Some("true")).then_some(flag));
                continue;
            }
            (_, Some(value)) => flag.push(format!("={value}")),
            (_, None) => {}
        }
        rewritten.push(flag);
    }
    rewritten
}

/// `command` without the subcommands that `arguments`, from [`with_two_dashes`], do not name.
///
/// Clap copies the shared flags into every subcommand, which takes a fifth of a short command's time.
pub(crate) fn only_named(command: &Command, arguments: &[OsString]) -> Command {
    let is_word = |argument: &OsString| !argument.as_encoded_bytes().starts_with(b"-");
    let word = arguments.iter().enumerate().skip(1).find(|(_, argument)| is_word(argument));
    match word.and_then(|(at, word)| Some((at, command.find_subcommand(word)?))) {
        Some((at, inner)) => Command::new(&*command.get_name().to_owned().leak())
            .args(command.get_arguments())
            .subcommand(only_named(inner, &arguments[at..])),
        None => command.clone(),
    }
}

/// A command gets its flags only when it is built, since building them all would take 2 ms.
fn with_flags(command: &Command) -> Cow<'_, Command> {
    if command.has_subcommands() {
        return Cow::Borrowed(command);
    }
    let mut command = command.clone();
    command.build();
    Cow::Owned(command)
}

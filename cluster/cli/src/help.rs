//! The example at the end of each command's help.

use clap::Command;

/// One line for each command, which begins with that command's words.
const EXAMPLES: &str = include_str!("examples.txt");

/// `path` is the words that lead to `command`, each with a space after it.
pub(crate) fn with_examples(command: Command, path: &str) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(|inner| {
            let path = format!("{path}{} ", inner.get_name());
            with_examples(inner, &path)
        });
    }
    let example = EXAMPLES.lines().find(|line| line.starts_with(path) || *line == path.trim_end());
    example
        .into_iter()
        .fold(command, |command, line| command.after_help(format!("Example:\n  cluster {line}")))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::arguments::with_two_dashes;
    use crate::commands::Program;

    #[test]
    fn every_command_and_flag_has_a_help_text() {
        let mut root = Program::command();
        root.build();
        let mut pending = vec![&root];
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands());
            assert!(command.get_about().is_some(), "{command}");
            for flag in command.get_arguments() {
                assert!(flag.get_help().is_some(), "{command} {}", flag.get_id());
            }
        }
    }

    #[test]
    fn every_command_has_an_example_that_it_accepts() {
        let root = with_examples(Program::command(), "");
        let mut pending = vec![&root];
        let mut wrong = Vec::new();
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()));
            if !command.has_subcommands() {
                let help = command
                    .get_after_help()
                    .unwrap_or_else(|| panic!("{command} has no example"))
                    .to_string();
                let words = with_two_dashes(&root, help.split_whitespace().skip(1).map(Into::into));
                wrong.extend(
                    root.clone()
                        .try_get_matches_from(words)
                        .err()
                        .map(|error| format!("{help}\n{error}")),
                );
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.concat());
    }
}

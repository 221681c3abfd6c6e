//! Files that are rendered for a task.

use super::check::Check;
use crate::Period;
use crate::block::{job_block, words};

words! {
    /// What happens to a task when something that it was given changes.
    pub enum ChangeMode {
        /// It is restarted.
        Restart = "restart",
        /// Nothing.
        Noop = "noop",
        /// It gets a signal.
        Signal = "signal",
        /// A command runs in it.
        Script = "script",
    }
}

job_block! {
    /// A file that is rendered before a task starts, and again when its sources change.
    pub struct Template {
        /// The template's text.
        data "EmbeddedTmpl": String,
        /// The file with the template's text, in place of `data`.
        source "SourcePath": String,
        /// Where the result goes, in the task's folder.
        destination "DestPath": String,
        /// Whether the result sets environment variables.
        env "Envvars": bool,
        /// What a new result does to the task.
        change_mode "ChangeMode": ChangeMode = ChangeMode::Restart,
        /// The signal to send if `change_mode` is `signal`.
        change_signal "ChangeSignal": String,
        /// The command to run if `change_mode` is `script`.
        change_script "ChangeScript": Option<ChangeScript>,
        /// The longest random delay before `change_mode` is applied.
        splay "Splay": Period = Period::from_secs(5),
        /// Whether it is rendered only once.
        once "Once": bool,
        /// The file's permissions, in octal.
        perms "Perms": String = "0644".into(),
        /// The file's owner.
        uid "Uid": Option<i64>,
        /// The file's group.
        gid "Gid": Option<i64>,
        /// What opens an action.
        left_delimiter "LeftDelim": String = "{{".into(),
        /// What closes an action.
        right_delimiter "RightDelim": String = "}}".into(),
        /// How long the sources must be quiet before it is rendered.
        wait "Wait": Option<Wait>,
        /// Whether a key that a map lacks is an error.
        error_on_missing_key "ErrMissingKey": bool,
        /// Retired.
        vault_grace "VaultGrace": Period,
    }
}

job_block! {
    /// A command that runs in a task when a template has changed.
    pub struct ChangeScript {
        /// The program.
        command "Command": String,
        /// Its arguments.
        args "Args": Vec<String>,
        /// How long it may take.
        timeout "Timeout": Period = Period::from_secs(5),
        /// Whether its failure fails the task.
        fail_on_error "FailOnError": bool,
    }
}

job_block! {
    /// How long a template's sources must be quiet.
    pub struct Wait {
        /// The quiet time.
        min "Min": Option<Period>,
        /// The longest that rendering is delayed if the sources keep changing.
        max "Max": Option<Period>,
    }
}

impl Template {
    pub(super) fn fill_defaults(&mut self) {
        self.change_signal.make_ascii_uppercase();
        if self.change_mode == ChangeMode::Signal && self.change_signal.is_empty() {
            self.change_signal = "SIGHUP".to_owned();
        }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        if self.data.is_empty() && self.source.is_empty() {
            check.error("the template needs `data` or a `source`");
        }
        check.require(
            "DestPath",
            !self.destination.is_empty(),
            "the template needs a `destination`",
        );
        check.require_within("DestPath", &self.destination);
        check.require(
            "Perms",
            self.perms.is_empty()
                || u32::from_str_radix(&self.perms, 8).is_ok_and(|mode| mode <= 0o7777),
            "`perms` must be octal, such as \"0644\"",
        );
        let scripted = self.change_mode != ChangeMode::Script || self.change_script.is_some();
        check.require("ChangeMode", scripted, "`change_mode = \"script\"` needs a `change_script`");
    }
}

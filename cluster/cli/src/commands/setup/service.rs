//! Running an agent that outlives the command: in the background, or under systemd.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_agent::JOIN_SECRET_VARIABLE;
use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::profile::home;
use crate::show::say;

const UNIT: &str = include_str!("drover.service");
const UNIT_NAME: &str = "drover.service";
const LOG_FILE: &str = "agent.log";
const STOP_PATIENCE: Duration = Duration::from_secs(30);
const SHOWN_LINES: usize = 10;

pub(super) struct Service {
    config_dir: PathBuf,
    data_dir: PathBuf,
    /// The unit's file, if systemd runs the agent.
    unit: Option<PathBuf>,
    has_written_unit: bool,
    /// The agent, if this command has started it in the background.
    child: Option<Child>,
}

impl Service {
    /// systemd runs the agent if that is asked for, or has been before.
    pub(super) fn choose(config_dir: &Path, data_dir: &Path, wants_systemd: bool) -> Result<Self> {
        let folder = match geteuid().is_root() {
            true => Some(PathBuf::from("/etc/systemd/system")),
            false => home("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("systemd/user")),
        };
        let file = folder.map(|folder| folder.join(UNIT_NAME));
        let written = file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let starts_this = |line: &str| {
            line.starts_with("ExecStart=") && line.ends_with(&format!(" {}", quoted(config_dir)))
        };
        let is_ours = written.as_ref().is_some_and(|unit| unit.lines().any(starts_this));
        let mut service = Self {
            config_dir: config_dir.to_owned(),
            data_dir: data_dir.to_owned(),
            unit: None,
            has_written_unit: false,
            child: None,
        };
        if wants_systemd || is_ours {
            let file = file.context("HOME is not set, so there is no place for the unit")?;
            ensure!(is_ours || written.is_none(), "{} starts another agent", file.display());
            systemctl(&["show-environment"]).context("-systemd needs a running systemd")?;
            service.unit = Some(file);
        }
        Ok(service)
    }

    pub(super) fn agent(&self) -> Option<Pid> {
        agent_in(&self.data_dir)
    }

    /// Starts the agent, unless it runs already as it should and is not to `restart`. Its tasks go on.
    pub(super) async fn start(&mut self, restart: bool) -> Result<()> {
        let Some(unit) = self.unit.clone() else {
            if restart {
                self.stop().await?;
            }
            return if self.agent().is_some() { Ok(()) } else { self.spawn() };
        };
        if !unit.exists() {
            let start = format!(
                "{} agent -config {}",
                quoted(&std::env::current_exe()?),
                quoted(&self.config_dir)
            );
            let (_instructions, text) = UNIT.split_once("\n\n").unwrap_or_default();
            let mut text = text.replace("/usr/local/bin/cluster agent -config /etc/drover", &start);
            if !geteuid().is_root() {
                text = text.replace("multi-user.target", "default.target");
            }
            fs::create_dir_all(unit.parent().unwrap_or(&unit))
                .and_then(|()| fs::write(&unit, text))
                .with_context(|| format!("cannot write {}", unit.display()))?;
            self.has_written_unit = true;
            say!("==> Wrote {}", unit.display());
            systemctl(&["daemon-reload"])?;
            systemctl(&["enable", UNIT_NAME])?;
        }
        let is_active = systemctl(&["is-active", UNIT_NAME]).is_ok();
        if !is_active {
            self.stop().await?;
        }
        if restart || !is_active {
            systemctl(&["restart", UNIT_NAME])?;
            say!("==> Started {UNIT_NAME}");
        }
        Ok(())
    }

    fn spawn(&mut self) -> Result<()> {
        let path = self.data_dir.join(LOG_FILE);
        let log = File::options().append(true).create(true).mode(0o600).open(&path);
        let log = log.with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "-config"]).arg(&self.config_dir).current_dir("/");
        command.env_remove(JOIN_SECRET_VARIABLE).env_remove("NOMAD_TOKEN");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: `setsid` is one system call, which allocates nothing and takes no lock.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let child = self.child.insert(command.spawn().context("cannot start the agent")?);
        say!("==> Started the agent as process {}; its log is {}", child.id(), path.display());
        say!(
            "    Nothing starts it again after a reboot, unless you run this command with -systemd."
        );
        Ok(())
    }

    async fn stop(&self) -> Result<()> {
        let Some(agent) = self.agent() else { return Ok(()) };
        kill_process(agent, Signal::TERM).context("cannot stop the running agent")?;
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.agent().is_some() {
            ensure!(Instant::now() < deadline, "the running agent, process {agent}, does not stop");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    pub(super) fn has_ended(&mut self) -> bool {
        match (&mut self.child, &self.unit) {
            (Some(child), _) => !matches!(child.try_wait(), Ok(None)),
            (None, Some(_)) => systemctl(&["is-active", UNIT_NAME]).is_err(),
            (None, None) => self.agent().is_none(),
        }
    }

    /// Takes back the unit that this command has written.
    pub(super) fn uninstall(&self) {
        if let Some(unit) = self.unit.as_ref().filter(|_| self.has_written_unit) {
            let _as_far_as_it_goes =
                (systemctl(&["disable", "--now", UNIT_NAME]), fs::remove_file(unit));
        }
    }

    /// The end of the agent's log.
    pub(super) fn last_words(&self) -> String {
        let log = match self.unit {
            Some(_) => {
                let unit = if geteuid().is_root() { "--unit" } else { "--user-unit" };
                let arguments = [unit, UNIT_NAME, "--lines=100", "--output=cat", "--no-pager"];
                Command::new("journalctl").args(arguments).output().map(|done| done.stdout)
            }
            None => fs::read(self.data_dir.join(LOG_FILE)),
        };
        let log = String::from_utf8_lossy(&log.unwrap_or_default()).into_owned();
        let lines: Vec<&str> = log.lines().collect();
        format!("Its log ends:\n{}", lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"))
    }
}

/// The process that holds a data folder.
pub(super) fn agent_in(data_dir: &Path) -> Option<Pid> {
    let path = data_dir.join("agent.lock");
    let is_held = matches!(File::open(&path).ok()?.try_lock(), Err(TryLockError::WouldBlock));
    Pid::from_raw(fs::read_to_string(path).ok()?.trim().parse().ok()?).filter(|_| is_held)
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let mut command = Command::new("systemctl");
    command.args((!geteuid().is_root()).then_some("--user")).args(arguments);
    let done = command.output().context("cannot run systemctl")?;
    let said = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "systemctl {} has failed: {}", arguments.join(" "), said.trim());
    Ok(())
}

/// `path` as one word of a unit's command line.
fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    match text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter)) {
        true => text,
        false => serde_json::Value::from(text.replace('%', "%%").replace('$', "$$")).to_string(),
    }
}

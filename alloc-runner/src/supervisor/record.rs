//! The file that records the progress of one run, a line for each step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use super::VERSION;
use super::tree::Identity;

/// How a supervised task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It exited with this code.
    Exited(i32),
    /// This signal killed it.
    Signaled(i32),
    /// It could not be started, for this reason.
    NotStarted(String),
    /// The supervisor was killed or the machine restarted. What remained of the task was ended.
    Lost,
}

#[derive(Debug, Default)]
pub(super) struct Record {
    pub version: String,
    /// The value of [`super::tree::MARK`] in the task's environment.
    pub mark: String,
    pub launching: bool,
    /// The task's first process, unless the machine has restarted since.
    pub process: Option<Identity>,
    pub ending: Option<Ending>,
}

pub(crate) static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
});

impl Record {
    /// Records the intent to start a task, and returns the mark for its processes.
    pub(super) fn begin(mut file: &File) -> io::Result<String> {
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let mark = format!("{nanos:x}-{:x}", fastrand::u64(..));
        file.write_all(format!("version {VERSION}\nboot {}\nmark {mark}\n", *BOOT_ID).as_bytes())?;
        Ok(mark)
    }

    pub(super) fn launching(mut file: &File) -> io::Result<()> {
        file.write_all(b"launching \n")
    }

    pub(super) fn started(mut file: &File, process: Identity) -> io::Result<()> {
        file.write_all(format!("started {} {}\n", process.pid, process.start_ticks).as_bytes())
    }

    pub(super) fn ended(mut file: &File, ending: &Ending) -> io::Result<()> {
        let line = match ending {
            Ending::Exited(code) => format!("exited {code}\n"),
            Ending::Signaled(signal) => format!("signaled {signal}\n"),
            Ending::NotStarted(reason) => format!("failed {}\n", reason.replace('\n', " ")),
            Ending::Lost => return Ok(()),
        };
        file.write_all(line.as_bytes())
    }

    /// Reads the complete lines, passing over any that it does not know.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let mut record = Self::default();
        let mut same_boot = false;
        let bytes = fs::read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        for (step, value) in lines.filter_map(|line| line.split_once(' ')) {
            match step {
                "version" => record.version = value.into(),
                "boot" => same_boot = value == *BOOT_ID,
                "mark" => record.mark = value.into(),
                "launching" => record.launching = true,
                "started" if same_boot => record.process = identity(value),
                "exited" => record.ending = value.parse().ok().map(Ending::Exited),
                "signaled" => record.ending = value.parse().ok().map(Ending::Signaled),
                "failed" => record.ending = Some(Ending::NotStarted(value.into())),
                _ => {}
            }
        }
        Ok(record)
    }
}

fn identity(text: &str) -> Option<Identity> {
    let (pid, start_ticks) = text.split_once(' ')?;
    Some(Identity { pid: pid.parse().ok()?, start_ticks: start_ticks.parse().ok()? })
}

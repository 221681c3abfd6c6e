//! The process that has a container killed at its deadline, whether or not the agent lives.
//!
//! Its standard input is the file with the deadline. That is locked for as long as it lives, and
//! it ends once the file is deleted.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::supervisor::Supervisor;
use crate::{DriverError, Uptime};

const PROGRAM_NAME: &str = "drover-watchdog";
const RETRY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);
/// How often a container that does not run is tried, since it may be about to start.
const TRIES_WHILE_STOPPED: u32 = 240;

/// The file with the deadline of the run whose record is `record`.
pub(super) fn file(record: &Path) -> PathBuf {
    record.with_extension("deadline")
}

/// Has the engine at `endpoint` kill `container` at `time`, and starts a watchdog if there is none.
pub(super) fn kill_at(
    supervisor: &Supervisor,
    time: Option<Uptime>,
    record: &Path,
    endpoint: &str,
    container: &str,
) -> Result<(), DriverError> {
    let arm = || {
        let file = Uptime::write(time, &file(record))?;
        match file.try_lock() {
            Ok(()) if time.is_some() => {}
            Ok(()) | Err(TryLockError::WouldBlock) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let mut command =
            tokio::process::Command::new(supervisor.program().map_err(io::Error::other)?);
        command.arg0(PROGRAM_NAME).args([endpoint, container]).env_clear();
        // tokio reaps a child that is dropped.
        command.stdin(file).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
    };
    arm().map_err(|error| DriverError::Passing(format!("cannot start a watchdog: {error}")))
}

/// Watches and exits if this process was started for that; otherwise returns at once.
pub(crate) fn run_if_requested() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == PROGRAM_NAME) {
        let mut next = || arguments.next().unwrap_or_default().to_string_lossy().into_owned();
        let endpoint = next();
        let container = next();
        std::process::exit(watch(&endpoint, &container).is_err().into());
    }
}

fn watch(endpoint: &str, container: &str) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"drover-watchdog")?;
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut tries_left = TRIES_WHILE_STOPPED;
    while file.metadata()?.nlink() > 0 && tries_left > 0 {
        let nap = Uptime::read(&file)?.map_or(RETRY, Uptime::nap);
        if nap.is_zero() {
            match kill(endpoint, container).as_ref() {
                Ok(b"204" | b"404") => break,
                Ok(b"409") => tries_left -= 1,
                _ => {}
            }
        }
        std::thread::sleep(if nap.is_zero() { RETRY } else { nap });
    }
    Ok(())
}

/// Returns the status of the engine's answer.
fn kill(endpoint: &str, container: &str) -> io::Result<[u8; 3]> {
    fn exchange(mut engine: impl Read + Write, container: &str) -> io::Result<[u8; 3]> {
        let request = format!(
            "POST /containers/{container}/kill HTTP/1.1\r\nHost: docker\r\nContent-Length: 0\r\n\r\n"
        );
        engine.write_all(request.as_bytes())?;
        let mut start = *b"HTTP/1.1 000";
        engine.read_exact(&mut start)?;
        let [.., hundreds, tens, units] = start;
        Ok([hundreds, tens, units])
    }
    match endpoint.split_once("://").unwrap_or_default() {
        ("unix", path) => {
            let engine = UnixStream::connect(path)?;
            engine.set_read_timeout(Some(PATIENCE))?;
            exchange(engine, container)
        }
        (_, address) => {
            let address = address.trim_end_matches('/');
            let engine =
                TcpStream::connect(address).or_else(|_| TcpStream::connect((address, 80)))?;
            engine.set_read_timeout(Some(PATIENCE))?;
            exchange(engine, container)
        }
    }
}

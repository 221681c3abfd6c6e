//! Signals, by the names that job files and the API use.

use std::fmt;
use std::str::FromStr;

macro_rules! by_name {
    ($($name:ident)*) => { &[$(Signal { name: stringify!($name), number: libc::$name as u8 }),*] };
}

const ALL: &[Signal] = by_name!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGIOT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV
    SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU
    SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
);

/// A signal. It parses from `SIGHUP` or `HUP`, in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    name: &'static str,
    number: u8,
}

/// Text that names no signal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a signal; use a name such as SIGHUP or SIGTERM")]
pub struct UnknownSignal(String);

impl Signal {
    /// `SIGINT`, which asks a task to stop unless it or its driver chooses another.
    pub const INTERRUPT: Self = by_name!(SIGINT)[0];
    /// `SIGKILL`.
    pub const KILL: Self = by_name!(SIGKILL)[0];
    /// `SIGTERM`.
    pub const TERMINATE: Self = by_name!(SIGTERM)[0];

    /// Its number on this system.
    pub fn number(self) -> u8 {
        self.number
    }
}

impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(text: &str) -> Result<Self, UnknownSignal> {
        let upper = text.to_ascii_uppercase();
        let short = upper.strip_prefix("SIG").unwrap_or(&upper);
        let found = ALL.iter().find(|signal| signal.name.strip_prefix("SIG") == Some(short));
        found.copied().ok_or_else(|| UnknownSignal(text.to_owned()))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

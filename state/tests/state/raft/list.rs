//! A machine that keeps each command as a line.

use std::io::{self, Read, Write};
use std::time::Duration;

use drover_state::raft::*;
use tokio::sync::watch;

pub(super) struct List {
    lines: Vec<String>,
    published: watch::Sender<Vec<String>>,
}

impl List {
    /// An empty one, and what it publishes.
    pub(super) fn new() -> (Self, watch::Receiver<Vec<String>>) {
        let (published, lines) = watch::channel(Vec::new());
        (Self { lines: Vec::new(), published }, lines)
    }
}

pub(super) struct Lines(Vec<String>);

impl View for Lines {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

impl Machine for List {
    type Output = usize;
    type View = Lines;

    fn apply(&mut self, _: Position, command: &[u8]) -> Result<usize, MachineError> {
        self.lines.push(str::from_utf8(command)?.to_owned());
        Ok(self.lines.len())
    }

    fn skip(&mut self, _: Position) {}

    fn publish(&mut self) {
        self.published.send_replace(self.lines.clone());
    }

    fn view(&self) -> Lines {
        Lines(self.lines.clone())
    }

    fn restore(&mut self, _: Position, snapshot: &mut dyn Read) -> Result<(), MachineError> {
        self.lines = io::read_to_string(snapshot)?.lines().map(str::to_owned).collect();
        Ok(())
    }
}

/// A replica, and what its machine has published.
pub(super) struct Server {
    pub replica: Replica<usize>,
    pub lines: watch::Receiver<Vec<String>>,
}

impl Server {
    pub(super) fn start(
        config: Config,
        store: impl LogStore,
        transport: impl Transport,
    ) -> Result<Self, Failure> {
        let (list, lines) = List::new();
        let replica = Replica::start(config, list, store, transport)?;
        Ok(Self { replica, lines })
    }

    pub(super) async fn until(&self, condition: impl FnMut(&Status) -> bool) -> Status {
        soon(self.replica.status().wait_for(condition)).await.unwrap().clone()
    }

    pub(super) async fn until_it_holds(&self, expected: &[String]) {
        soon(self.lines.clone().wait_for(|lines| lines == expected)).await.unwrap();
    }

    /// Writes `count` lines, and returns all that the machine then holds.
    pub(super) async fn write(&self, count: usize) -> Vec<String> {
        for number in 0..count {
            self.replica.propose(format!("line {number}")).await.unwrap();
        }
        self.lines.borrow().clone()
    }
}

pub(super) fn id(number: u64) -> ServerId {
    ServerId::new(number).unwrap()
}

/// Turns a hang into a failure.
pub(super) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("waited in vain")
}

//! Carries raft-rs's slog records to `tracing`.

use std::fmt::{self, Write};

use slog::{Drain, KV, Key, Level, Logger, Never, OwnedKVList, Record, Serializer};

pub(super) fn logger() -> Logger {
    Logger::root(ToTracing, slog::o!())
}

struct ToTracing;

impl Drain for ToTracing {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record<'_>, _: &OwnedKVList) -> Result<(), Never> {
        let line = || {
            let mut line = Line(record.msg().to_string());
            let _ = record.kv().serialize(record, &mut line); // A string takes every write.
            line.0
        };
        match record.level() {
            Level::Critical | Level::Error => tracing::error!("{}", line()),
            Level::Warning => tracing::warn!("{}", line()),
            // raft-rs narrates every vote. The replica itself reports changes of leader.
            Level::Info => tracing::debug!("{}", line()),
            Level::Debug | Level::Trace => tracing::trace!("{}", line()),
        }
        Ok(())
    }
}

struct Line(String);

impl Serializer for Line {
    fn emit_arguments(&mut self, key: Key, value: &fmt::Arguments<'_>) -> slog::Result {
        Ok(write!(self.0, " {key}={value}")?)
    }
}

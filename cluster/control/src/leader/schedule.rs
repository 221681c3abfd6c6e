//! When a periodic job is due.

mod dialect;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use drover_model::job::Periodic;
use drover_model::{Diagnostic, FieldPath, Job, Lint, Timestamp};
use jiff::tz::TimeZone;

/// Checks the expressions and the time zone of a `periodic` block.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScheduleLint;

impl Lint for ScheduleLint {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        job.periodic
            .iter()
            .filter_map(|periodic| Schedule::of(periodic).err().map(|wrong| *wrong))
            .collect()
    }
}

/// The launch times of a `periodic` block.
#[derive(Clone, Debug)]
pub struct Schedule {
    crons: Vec<Cron>,
    zone: TimeZone,
}

impl Schedule {
    /// Reads `periodic`, or tells which of its fields is wrong.
    pub fn of(periodic: &Periodic) -> Result<Self, Box<Diagnostic>> {
        let wrong = |field: &str, message: String| {
            Box::new(
                Diagnostic::error(message).at(FieldPath::root().field("Periodic").field(field)),
            )
        };
        let zone = match periodic.time_zone.as_str() {
            "" | "UTC" => TimeZone::UTC,
            "Local" => TimeZone::system(),
            name => TimeZone::get(name).map_err(|_| {
                wrong("TimeZone", format!("{name:?} is not a time zone that this machine knows"))
            })?,
        };
        let single = Some(("Spec", &periodic.cron)).filter(|(_, text)| !text.is_empty());
        let texts = single.into_iter().chain(periodic.crons.iter().map(|text| ("Specs", text)));
        let crons = texts.map(|(field, text)| {
            parse(text).map_err(|error| {
                wrong(field, format!("{text:?} is not a cron expression: {error}"))
            })
        });
        Ok(Self { crons: crons.collect::<Result<_, _>>()?, zone })
    }

    fn zoned(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(
            jiff::Timestamp::from_second(time.as_secs()).ok()?.to_zoned_datetime(self.zone.clone()),
        )
    }

    /// The first launch time after `time`, ignoring fractions of a second.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let from = self.zoned(time)?;
        self.crons
            .iter()
            .filter_map(|cron| timestamp(&cron.find_next_occurrence(&from, false).ok()?))
            .min()
    }

    /// The latest launch time at or before `time`.
    pub fn latest_until(&self, time: Timestamp) -> Option<Timestamp> {
        let from = self.zoned(time)?;
        self.crons
            .iter()
            .filter_map(|cron| timestamp(&cron.find_previous_occurrence(&from, true).ok()?))
            .max()
    }
}

fn timestamp(time: &jiff::ZonedDateTime) -> Option<Timestamp> {
    time.timestamp().as_second().checked_mul(1_000_000_000).map(Timestamp::from_nanos)
}

fn parse(text: &str) -> Result<Cron, croner::errors::CronError> {
    CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Optional)
        .sloppy_ranges(true)
        .build()
        .parse(&dialect::translate(text))
}

#[cfg(test)]
mod fuzz;

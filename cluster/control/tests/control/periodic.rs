//! Periodic jobs follow the calendar, and get over a wrong date.

use drover_model::testing::batch_job;
use drover_model::{Job, Timestamp};
use drover_state::command::RegisterJob;

use crate::alone::{Alone, DAY, HOUR, START};

fn periodic(cron: &str) -> Job {
    let schedule = |job: &mut Job| job.periodic.get_or_insert_default().cron = cron.into();
    batch_job("tick").with(schedule).build()
}

fn every(cron: &str) -> Alone {
    let mut alone = Alone::with_nodes(0);
    alone.write(RegisterJob::new(periodic(cron)));
    alone
}

/// The moments that were launched, in seconds from the start.
fn launches(alone: &Alone) -> Vec<i64> {
    let moment = |id: &str| Some(id.strip_prefix("tick/periodic-")?.parse::<i64>().ok()? - START);
    alone.state().jobs(..).filter_map(|record| moment(record.job().id.as_str())).collect()
}

#[test]
fn a_wrong_date_for_a_moment_stops_no_job() {
    let mut alone = every("*/2 * * * * * *");
    alone.run(3);
    alone.step_clock(DAY);
    alone.run(4);
    alone.step_clock(-DAY);
    alone.run(6);
    assert_eq!(launches(&alone), [2, 8, 10, 12, DAY + 4, DAY + 6]);
}

#[test]
fn a_wrong_date_for_a_moment_launches_no_daily_job() {
    let mut alone = every("0 13 * * *");
    alone.run(10);
    alone.step_clock(3 * DAY);
    alone.run(30);
    alone.step_clock(-3 * DAY);
    alone.run(HOUR);
    assert_eq!(launches(&alone), [HOUR]);
}

#[test]
fn once_a_later_date_has_lasted_the_last_run_that_it_jumped_over_is_made_up_for() {
    let mut alone = every("0 13 * * *");
    alone.run(10);
    alone.step_clock(3 * DAY);
    alone.run(65);
    assert_eq!(launches(&alone), [2 * DAY + HOUR]);
}

#[test]
fn a_small_step_back_launches_no_moment_twice() {
    let mut alone = every("1,3 12 * * *");
    alone.run(200);
    alone.step_clock(-190);
    alone.run(600);
    assert_eq!(launches(&alone), [60, 180]);
}

#[test]
fn a_job_that_was_submitted_under_a_wrong_date_is_launched() {
    let mut alone = Alone::with_nodes(0);
    alone.step_clock(DAY);
    alone.write(RegisterJob::new(periodic("* * * * *")));
    alone.run(1);
    alone.step_clock(-DAY);
    alone.run(130);
    assert_eq!(launches(&alone), [60, 120]);
}

#[test]
fn of_the_runs_that_were_missed_without_a_leader_only_the_last_is_made_up_for() {
    let mut alone = every("0 * * * *");
    alone.stall(5 * HOUR + 10);
    alone.elect(0);
    alone.run(1);
    assert_eq!(launches(&alone), [5 * HOUR]);
}

/// The moments are the ones that Nomad names.
#[test]
fn expressions_are_read_as_on_nomad() {
    // The start is noon on Thursday, the first of January 2026.
    let days = |cron: &str| {
        let schedule = drover_control::Schedule::of(periodic(cron).periodic.as_ref().unwrap());
        let next = |time: &Timestamp| schedule.as_ref().unwrap().next_after(*time);
        let moments =
            std::iter::successors(Some(Timestamp::from_nanos(START * 1_000_000_000)), next);
        Vec::from_iter(moments.skip(1).take(2).map(|time| (time.as_secs() - START + DAY / 2) / DAY))
    };
    for (cron, expected) in [
        ("0 0 * * monday", [4, 11]),
        ("0 0 * * Monday-FRIDAY", [1, 4]),
        ("0 0 * * fridayL", [29, 57]),
        ("0 0 * * tuesday#1", [5, 33]),
        ("0 0 1 february,March *", [31, 59]),
        ("0 0 1 september/2 *", [243, 304]),
        ("0 0 * * 6-0", [2, 3]),
        ("0 0 * * saturday-sunday", [2, 3]),
        ("0 0 * * mon/6", [4, 11]),
        ("0 0 ? ? ?", [1, 2]),
        ("0 0 2,,3, * *", [1, 2]),
        ("0 0 1 1 * */4", [1461, 2922]),
    ] {
        assert_eq!(days(cron), expected, "{cron}");
    }
}

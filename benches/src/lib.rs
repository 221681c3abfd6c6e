//! Runs named scenarios from a seed, checks their results, and reports what they took.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     drover_benches::run(drover_scheduler::Scheduler::builder())
//! }
//! ```

mod plot;
mod process;
mod report;
mod scenarios;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use drover_scheduler::SchedulerBuilder;

use report::{Outcome, Report};
use scenarios::{SCENARIOS, Scenario};
use trial::Trial;

/// Runs scenarios, checks their results, prints a table, and writes JSON and plots.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Settings {
    /// Scenarios, or groups of them
    #[arg(required = true)]
    scenarios: Vec<String>,
    /// Makes the nodes, the jobs and the scheduler's choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The share of each scenario's full size
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How many runs each figure is the median of [default: 5, or 1 with a cluster]
    #[arg(long)]
    rounds: Option<std::num::NonZeroUsize>,
    /// The folder for results.json and the plots
    #[arg(long, default_value = "bench-results")]
    out: PathBuf,
    /// An earlier results.json to compare with
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// The `cluster` program [default: the one beside this]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// A folder of the openb traces, which `gpus` replays in place of work that it makes up
    #[arg(long, value_name = "FOLDER")]
    traces: Option<PathBuf>,
}

/// Does what this process's arguments say. The scheduler's scenarios use the rules of `scheduler`.
pub fn run(scheduler: SchedulerBuilder) -> ExitCode {
    let lines =
        SCENARIOS.iter().map(|it| format!("\n  {:<12} {:<10} {}", it.name, it.group, it.about));
    let help =
        format!("Scenarios, with their groups. `all` is every one:{}", lines.collect::<String>());
    let settings = Settings::from_arg_matches(&Settings::command().after_help(help).get_matches())
        .unwrap_or_else(|error| error.exit());
    match measure(&settings, &scheduler) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn choose(names: &[String]) -> Result<Vec<&'static Scenario>> {
    let answers_to =
        |it: &Scenario, name: &String| [it.name, it.group, "all"].contains(&name.as_str());
    for name in names {
        ensure!(
            SCENARIOS.iter().any(|it| answers_to(it, name)),
            "there is no scenario {name:?}; --help lists them"
        );
    }
    Ok(SCENARIOS.iter().filter(|it| names.iter().any(|name| answers_to(it, name))).collect())
}

fn measure(settings: &Settings, scheduler: &SchedulerBuilder) -> Result<()> {
    ensure!(
        settings.scale > 0.0 && settings.scale <= 100.0,
        "--scale must be above 0, and 100 at most"
    );
    let chosen = choose(&settings.scenarios)?;
    let earlier = settings.compare.as_deref().map(Report::read).transpose()?;
    let program = settings
        .program
        .clone()
        .map_or_else(|| std::env::current_exe().map(|own| own.with_file_name("cluster")), Ok)?;
    std::fs::create_dir_all(&settings.out)
        .with_context(|| format!("cannot make {}", settings.out.display()))?;
    let mut report = Report::new(settings.seed, settings.scale);
    report.print_heading(earlier.as_ref());
    for scenario in chosen {
        let rounds = settings.rounds.map_or(
            if matches!(scenario.group, "cluster" | "endurance") { 1 } else { 5 },
            usize::from,
        );
        let round = |round: usize| {
            let mut trial = Trial::new(
                format!("{} {round}/{rounds}", scenario.name),
                settings.seed,
                settings.scale,
                scheduler,
                &program,
            );
            trial.traces = settings.traces.as_deref();
            (scenario.run)(&mut trial).with_context(|| {
                format!("{} has failed with seed {}", scenario.name, settings.seed)
            })?;
            Ok(trial.finish())
        };
        let outcome = Outcome::median_of((1..=rounds).map(round).collect::<Result<_>>()?);
        outcome.print(scenario, earlier.as_ref(), settings.scale);
        plot::draw(
            scenario,
            &outcome.curves,
            &settings.out.join(format!("{}.svg", scenario.name)),
        )?;
        report.scenarios.insert(scenario.name.to_owned(), outcome);
        report.write(&settings.out.join("results.json"))?;
    }
    println!(
        "\nEvery result was checked. The figures and plots are in {}.",
        settings.out.display()
    );
    Ok(())
}

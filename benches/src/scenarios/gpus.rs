//! How fast the engine places tasks with GPUs, and how many of the GPUs it puts to use.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use drover_scheduler::{Engine, Request, Resource};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::report::Aim;
use crate::trial::{Trial, timed};

const CPU: Resource = Resource::new("cpu");
const MEMORY: Resource = Resource::new("memory");
const GPU: Resource = Resource::device("gpu");
const DEMAND: f64 = 1.3;

#[derive(Clone, Deserialize)]
struct Host {
    cpu_milli: u64,
    memory_mib: u64,
    gpu: u64,
    model: String,
}

#[derive(Clone, Deserialize)]
struct Task {
    cpu_milli: u64,
    memory_mib: u64,
    num_gpu: u64,
    /// Thousandths of each of its GPUs.
    gpu_milli: u64,
    /// The models that it can use, with `|` between them; empty for any.
    #[serde(default)]
    gpu_spec: String,
}

#[derive(Deserialize)]
struct Published {
    trace: String,
}

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let Some(folder) = trial.traces else {
        let (hosts, tasks) = made_up(trial);
        return replay(trial, "made-up work", &hosts, &tasks);
    };
    let hosts = rows(&folder.join("openb_node_list_gpu_node.csv"), b',')?;
    for Published { trace } in rows(&folder.join("published.tsv"), b'\t')? {
        let file = folder.join(format!("openb_pod_list_{trace}.csv"));
        if file.exists() {
            replay(trial, &trace, &hosts, &rows(&file, b',')?)?;
        }
    }
    Ok(())
}

fn rows<T: DeserializeOwned>(file: &Path, delimiter: u8) -> Result<Vec<T>> {
    let reader = csv::ReaderBuilder::new().delimiter(delimiter).from_path(file);
    let rows = reader.and_then(|reader| reader.into_deserialize().collect());
    rows.with_context(|| format!("cannot read {}", file.display()))
}

/// Nodes of 2, 4 and 8 GPUs, and a hundred shapes of task.
fn made_up(trial: &mut Trial<'_>) -> (Vec<Host>, Vec<Task>) {
    let count = trial.size(1200, 20);
    let rng = &mut trial.rng;
    let host = |_| {
        let gpu = 2 << rng.random_range(0..3);
        let cpu_milli = gpu * rng.random_range(2..5) * 4000;
        Host { cpu_milli, memory_mib: cpu_milli * 4, gpu, model: String::new() }
    };
    let hosts = (0..count).map(host).collect();
    let task = |_| {
        let (num_gpu, gpu_milli) = match rng.random_range(0..20) {
            0..3 => (0, 0),
            3..11 => (1, rng.random_range(1..10) * 100),
            11..19 => (1, 1000),
            _ => (2 << rng.random_range(0..3), 1000),
        };
        let cpu_milli = (num_gpu * gpu_milli).max(500) * rng.random_range(2..18);
        let memory_mib = cpu_milli * rng.random_range(1..6);
        Task { cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec: String::new() }
    };
    (hosts, (0..100).map(task).collect())
}

/// The published method: all tasks are shuffled, and then drawn or dropped until they ask for 130%.
fn arrivals<'a>(trial: &mut Trial<'_>, known: &'a [Task], capacity: u64) -> Vec<&'a Task> {
    let mut shuffled = Vec::from_iter(known);
    shuffled.shuffle(&mut trial.rng);
    let drawn = std::iter::from_fn(|| known.choose(&mut trial.rng));
    let mut demand = 0;
    let is_wanted = |task: &&Task| {
        demand += task.num_gpu * task.gpu_milli;
        demand as f64 <= DEMAND * capacity as f64
    };
    shuffled.into_iter().chain(drawn).take_while(is_wanted).collect()
}

fn replay(trial: &mut Trial<'_>, name: &str, hosts: &[Host], known: &[Task]) -> Result<()> {
    ensure!(known.iter().any(|task| task.num_gpu * task.gpu_milli > 0), "{name} asks for no GPU");
    let capacity = hosts.iter().map(|host| host.gpu * 1000).sum();
    let tasks = arrivals(trial, known, capacity);
    let accepts = |host: &Host, models: &String| {
        models.is_empty() || models.split('|').any(|model| model == host.model)
    };
    let mut engine = Engine::<Host, Task>::builder()
        .filter_by("model", |task| task.gpu_spec.clone(), accepts)
        .build();
    for (number, host) in hosts.iter().enumerate() {
        let has = [CPU.of(host.cpu_milli), MEMORY.of(host.memory_mib), GPU.of(host.gpu)];
        engine.add_node(number.to_string(), host.clone(), has)?;
    }
    let (done, time) = timed(|| {
        tasks.iter().enumerate().try_for_each(|(number, &task)| {
            let gpus = match task.gpu_milli {
                1..1000 => GPU.share(task.gpu_milli as f64 / 1000.0),
                _ => GPU.of(task.num_gpu),
            };
            let request = Request::new([CPU.of(task.cpu_milli), MEMORY.of(task.memory_mib), gpus]);
            let name = number.to_string();
            engine.submit(&name, task.clone(), request)?;
            if engine.schedule(SystemTime::UNIX_EPOCH).commit().is_empty() {
                engine.cancel(&name)?;
            }
            anyhow::Ok(())
        })
    });
    done?;

    let mut amounts = HashMap::<&str, (u64, u64)>::new();
    let mut shares = HashMap::<(&str, u32), u64>::new();
    for placed in engine.placements() {
        let (task, host) = (placed.work(), placed.node());
        let (cpu, memory) = amounts.entry(placed.node_name()).or_default();
        *cpu += task.cpu_milli;
        *memory += task.memory_mib;
        ensure!(
            *cpu <= host.cpu_milli && *memory <= host.memory_mib,
            "{placed} overfills its node"
        );
        ensure!(accepts(host, &task.gpu_spec), "{placed} has the wrong model");
        ensure!(placed.devices(&GPU).count() as u64 == task.num_gpu, "{placed} lacks its GPUs");
        for gpu in placed.devices(&GPU) {
            let share = shares.entry((placed.node_name(), gpu)).or_default();
            *share += task.gpu_milli;
            ensure!(*share <= 1000 && u64::from(gpu) < host.gpu, "{placed} overfills a GPU");
        }
    }
    let allocated = 100.0 * shares.values().sum::<u64>() as f64 / capacity as f64;
    trial.figure(format!("GPU allocated, {name}"), allocated, "%");
    let rate = tasks.len() as f64 / time.as_secs_f64();
    *trial.figure(format!("Tasks decided, {name}"), rate, "a second") = Aim::AtLeast(5e4);
    Ok(())
}

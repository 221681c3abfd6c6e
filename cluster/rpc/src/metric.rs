//! An agent's metrics, and the recorder that keeps what is emitted through the `metrics` facade.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};

/// How many of a histogram's values its quantiles cover.
const RECENT_TIMES: usize = 256;

static REGISTRY: Registry = Registry {
    counters: Mutex::new(BTreeMap::new()),
    gauges: Mutex::new(BTreeMap::new()),
    histograms: Mutex::new(BTreeMap::new()),
};

/// One series of measurements, as it stands now.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// Nomad's name for it, such as `nomad.raft.commitTime`.
    pub name: String,
    /// What tells it from others of that name.
    pub labels: Vec<(String, String)>,
    /// Its value.
    pub reading: Reading,
}

/// A metric's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// How much there is now.
    Gauge(f64),
    /// How often something has happened since the start.
    Counter(u64),
    /// How long something takes, in milliseconds.
    Times {
        /// How often it has happened since the start.
        count: u64,
        /// How long it has taken in all.
        sum: f64,
        /// The latest times, shortest first.
        recent: Vec<f64>,
    },
}

impl Metric {
    /// The series `name` with these labels.
    pub fn new(
        name: impl Into<String>,
        labels: &[(&'static str, String)],
        reading: Reading,
    ) -> Self {
        let labels = labels.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        Self { name: name.into(), labels: labels.collect(), reading }
    }
}

/// Installs the recorder behind [`recorded`], unless the process has one. It keeps `nomad.*`.
pub fn install_recorder() {
    let _may_have_one = metrics::set_global_recorder(&REGISTRY);
}

/// All that has been emitted in this process. Histograms take seconds, and are given in milliseconds.
pub fn recorded() -> Vec<Metric> {
    fn read<T>(table: &Table<T>, reading: fn(&T) -> Reading) -> Vec<Metric> {
        let metric = |(key, cell): (&Key, &Arc<T>)| Metric {
            name: key.name().to_owned(),
            labels: key.labels().map(|it| (it.key().to_owned(), it.value().to_owned())).collect(),
            reading: reading(cell),
        };
        lock(table).iter().map(metric).collect()
    }
    let counters = read(&REGISTRY.counters, |it| Reading::Counter(it.load(Ordering::Relaxed)));
    let gauges =
        read(&REGISTRY.gauges, |it| Reading::Gauge(f64::from_bits(it.load(Ordering::Relaxed))));
    [counters, gauges, read(&REGISTRY.histograms, Times::reading)].concat()
}

type Table<T> = Mutex<BTreeMap<Key, Arc<T>>>;

struct Registry {
    counters: Table<AtomicU64>,
    gauges: Table<AtomicU64>,
    histograms: Table<Times>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Other crates' series are not kept, since nothing bounds their number.
fn cell<T: Default>(table: &Table<T>, key: &Key) -> Option<Arc<T>> {
    key.name()
        .starts_with("nomad.")
        .then(|| Arc::clone(lock(table).entry(key.clone()).or_default()))
}

impl metrics::Recorder for Registry {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        cell(&self.counters, key).map_or_else(Counter::noop, Counter::from_arc)
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        cell(&self.gauges, key).map_or_else(Gauge::noop, Gauge::from_arc)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        cell(&self.histograms, key).map_or_else(Histogram::noop, Histogram::from_arc)
    }
}

/// How many there have been, their sum, and the latest.
#[derive(Default)]
struct Times(Mutex<(u64, f64, VecDeque<f64>)>);

impl Times {
    fn reading(&self) -> Reading {
        let (count, sum, recent) = lock(&self.0).clone();
        let mut recent = Vec::from(recent);
        recent.sort_by(f64::total_cmp);
        Reading::Times { count, sum, recent }
    }
}

impl HistogramFn for Times {
    fn record(&self, seconds: f64) {
        let (count, sum, recent) = &mut *lock(&self.0);
        *count += 1;
        *sum += seconds * 1e3;
        recent.truncate(RECENT_TIMES - 1);
        recent.push_front(seconds * 1e3);
    }
}

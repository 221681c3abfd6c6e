//! What an agent's parts say about themselves.

/// One series of measurements, as it stands now.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// Nomad's name for it, such as `nomad.raft.commitTime`.
    pub name: String,
    /// What tells it from others of that name.
    pub labels: Vec<(&'static str, String)>,
    /// Its value.
    pub reading: Reading,
}

/// A metric's value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// How much there is now.
    Gauge(f64),
    /// How often something has happened since the start.
    Counter(u64),
    /// How long something takes, in milliseconds.
    #[non_exhaustive]
    Times {
        /// How often it has happened since the start.
        count: u64,
        /// How long it has taken in all.
        sum: f64,
        /// The latest times, shortest first.
        recent: Vec<f64>,
    },
}

impl Reading {
    /// A [`Reading::Times`].
    #[doc(hidden)] // For the server.
    pub fn times(count: u64, sum: f64, recent: Vec<f64>) -> Self {
        Self::Times { count, sum, recent }
    }
}

impl Metric {
    /// The series `name` with these labels.
    #[doc(hidden)] // For the server and the client.
    pub fn new(
        name: impl Into<String>,
        labels: &[(&'static str, String)],
        reading: Reading,
    ) -> Self {
        Self { name: name.into(), labels: labels.to_vec(), reading }
    }
}

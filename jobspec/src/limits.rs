//! Limits on the size of a job file and the work of evaluating it.

use std::cell::Cell;

use crate::problem::Problem;

/// The deepest nesting of blocks, expressions and values.
pub(crate) const MAX_DEPTH: usize = 64;

/// The steps of work that are allowed for each value that is allowed.
const STEPS_PER_VALUE: usize = 16;

/// The sizes past which a job file is refused. Nesting is limited to 64 levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a job file, a variables file or a file that a job reads. 8 MiB by default.
    pub file_bytes: u32,
    /// The blocks and values that a file expands to; it also bounds the work. 1,000,000 by default.
    pub values: usize,
    /// The text that a file expands to. 64 MiB by default.
    pub expanded_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file_bytes: 8 << 20, values: 1_000_000, expanded_bytes: 64 << 20 }
    }
}

impl Limits {
    pub(crate) fn too_many_values(&self) -> Problem {
        Problem::new(format!(
            "the file expands to more than the limit of {} blocks and values",
            self.values
        ))
    }

    pub(crate) fn too_much_text(&self) -> Problem {
        Problem::new(format!(
            "the file expands to more than the limit of {} bytes",
            self.expanded_bytes
        ))
    }
}

pub(crate) fn too_deep() -> Problem {
    Problem::new(format!("this is nested deeper than the limit of {MAX_DEPTH} levels"))
}

/// An amount of data.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) values: usize,
    pub(crate) bytes: usize,
}

impl Size {
    pub(crate) fn values(values: usize) -> Self {
        Self { values, bytes: 0 }
    }

    pub(crate) fn bytes(bytes: usize) -> Self {
        Self { values: 0, bytes }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            values: self.values.saturating_add(other.values),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    /// The work of looking at all of it once.
    pub(crate) fn steps(self) -> usize {
        self.values.saturating_add(self.bytes / 4)
    }
}

/// What one file has used of its [`Limits`]. After one refusal it refuses everything, so that
/// `try` cannot carry on past a limit.
pub(crate) struct Budget {
    pub(crate) limits: Limits,
    computed: Cell<Size>,
    emitted: Cell<Size>,
    steps: Cell<usize>,
    spent: Cell<bool>,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            computed: Cell::default(),
            emitted: Cell::default(),
            steps: Cell::new(0),
            spent: Cell::new(false),
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent.get()
    }

    /// Pays for data that an expression makes.
    pub(crate) fn compute(&self, size: Size) -> Result<(), Problem> {
        self.computed.update(|computed| computed.plus(size));
        self.admit(self.computed.get())
    }

    /// Pays for data that goes into the job.
    pub(crate) fn emit(&self, size: Size) -> Result<(), Problem> {
        self.emitted.update(|emitted| emitted.plus(size));
        self.admit(self.emitted.get())
    }

    /// Pays for time. A step is about the cost of comparing two small values.
    pub(crate) fn work(&self, steps: usize) -> Result<(), Problem> {
        self.steps.update(|done| done.saturating_add(steps));
        let most = self.limits.values.saturating_mul(STEPS_PER_VALUE);
        self.require(self.steps.get() <= most, || {
            Problem::new(format!("the file takes more than the limit of {most} steps to evaluate"))
        })
    }

    /// Refuses one value that is too large by itself, without paying for it.
    pub(crate) fn admit(&self, size: Size) -> Result<(), Problem> {
        self.require(size.values <= self.limits.values, || self.limits.too_many_values())?;
        self.require(size.bytes <= self.limits.expanded_bytes, || self.limits.too_much_text())
    }

    fn require(&self, within: bool, refusal: impl FnOnce() -> Problem) -> Result<(), Problem> {
        if self.spent.get() {
            return Err(Problem::consequence());
        }
        self.spent.set(!within);
        if within { Ok(()) } else { Err(refusal()) }
    }
}

/// Runs `read` with room for the deepest nesting, which a 2 MiB thread lacks in a debug build.
pub(crate) fn with_deep_stack<T>(read: impl FnOnce() -> T) -> T {
    stacker::grow(64 << 20, read)
}

//! The functions that a job file can call. `can`, `try` and `convert` are the evaluator's own.

mod collection;
mod crypto;
mod encoding;
mod file;
mod format;
mod network;
mod number;
mod text;
mod time;
mod yaml;

use std::ops::RangeInclusive;

use crate::Files;
use crate::limits::{Budget, Size};
use crate::problem::Problem;
use crate::value::{Number, Text, Value};

type Outcome = Result<Value, Problem>;

/// As many arguments as are given.
const ANY: usize = usize::MAX;

const FAMILIES: [&[Function]; 10] = [
    collection::FUNCTIONS,
    crypto::FUNCTIONS,
    encoding::FUNCTIONS,
    file::FUNCTIONS,
    format::FUNCTIONS,
    network::FUNCTIONS,
    number::FUNCTIONS,
    text::FUNCTIONS,
    time::FUNCTIONS,
    yaml::FUNCTIONS,
];

pub(crate) struct Function {
    name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&Call<'_>) -> Outcome,
    only_selects: bool,
}

const fn function(
    name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&Call<'_>) -> Outcome,
) -> Function {
    Function { name, arity, body, only_selects: false }
}

/// A function that neither reads all of its first argument nor makes anything, and so is free.
const fn selector(
    name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&Call<'_>) -> Outcome,
) -> Function {
    Function { name, arity, body, only_selects: true }
}

pub(crate) fn find(name: &str) -> Option<&'static Function> {
    FAMILIES.into_iter().flatten().find(|function| function.name == name)
}

pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    FAMILIES.into_iter().flatten().map(|function| function.name).chain(["can", "convert", "try"])
}

impl Function {
    pub(crate) fn call(&self, call: &Call<'_>) -> Outcome {
        let given = call.args.len();
        if !self.arity.contains(&given) {
            let wanted = match (*self.arity.start(), *self.arity.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, ANY) => format!("{least} or more arguments"),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Err(Problem::new(format!("`{}` takes {wanted}, not {given}", self.name)));
        }
        for read in call.args.iter().skip(self.only_selects.into()) {
            call.budget.work(read.size().steps())?;
        }
        let result =
            (self.body)(call).map_err(|problem| problem.about(format_args!("`{}`", self.name)))?;
        if !self.only_selects {
            call.budget.compute(result.size())?;
        }
        Ok(result)
    }
}

/// A function's arguments, whose number has been checked, and what else it may use.
pub(crate) struct Call<'a> {
    pub(crate) args: &'a [Value],
    pub(crate) budget: &'a Budget,
    pub(crate) files: &'a dyn Files,
}

impl Call<'_> {
    fn text(&self, position: usize) -> Result<Text, Problem> {
        self.args[position].text()
    }

    fn number(&self, position: usize) -> Result<Number, Problem> {
        self.args[position].number()
    }

    fn items(&self, position: usize) -> Result<&[Value], Problem> {
        self.args[position].items()
    }

    /// Refuses to make `times` copies of `bytes` bytes, before they are made.
    fn room_for(&self, times: usize, bytes: usize) -> Result<(), Problem> {
        self.budget.admit(Size::bytes(times.saturating_mul(bytes)))
    }

    /// A list of `items`, given up on as soon as it is too large.
    fn list(&self, items: impl Iterator<Item = Outcome>) -> Outcome {
        let mut kept = Vec::new();
        let mut size = Size::default();
        for item in items {
            let item = item?;
            size = size.plus(item.size());
            self.budget.admit(size)?;
            kept.push(item);
        }
        Ok(Value::list(kept))
    }
}

fn failed(cause: impl ToString) -> Problem {
    Problem::new(cause.to_string())
}

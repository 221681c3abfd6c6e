//! Evaluates hcl-rs's syntax tree with positions, HCL's conversions and a budget.

mod collection;
mod locals;
mod operator;
mod reference;
mod template;

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, FuncCall};

pub(crate) use locals::define_locals;

use crate::Files;
use crate::functions::{self, Call};
use crate::limits::{Budget, MAX_DEPTH, too_deep};
use crate::problem::{Problem, span_of};
use crate::value::{Number, Type, Value};

/// The work of evaluating one node of the tree.
const STEPS_PER_NODE: usize = 4;

/// The work of making an error that is then thrown away, did-you-mean included.
pub(crate) const STEPS_PER_ERROR: usize = 500;

/// Variables or locals. One whose own problem has been reported has no value.
pub(crate) type Definitions = BTreeMap<String, Option<Value>>;

pub(crate) struct Evaluator<'a> {
    /// The text that the tree's spans point into.
    pub(crate) text: &'a str,
    pub(crate) budget: &'a Budget,
    /// Absent where only constants are allowed: no names and no functions.
    files: Option<&'a dyn Files>,
    pub(crate) variables: Definitions,
    locals: Definitions,
    /// What `for` and `dynamic` have named, innermost last.
    pub(crate) bindings: Vec<(&'a str, Value)>,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(text: &'a str, budget: &'a Budget, files: &'a dyn Files) -> Self {
        Self { files: Some(files), ..Self::for_constants(text, budget) }
    }

    pub(crate) fn for_constants(text: &'a str, budget: &'a Budget) -> Self {
        let (variables, locals) = Default::default();
        Self { text, budget, files: None, variables, locals, bindings: Vec::new() }
    }

    pub(crate) fn eval(&mut self, expression: &'a Expression) -> Result<Value, Problem> {
        self.eval_within_limits(expression).map_err(|problem| problem.at(span_of(expression)))
    }

    /// Evaluates `expression` and reads its value with `read`, whose problem points at it.
    pub(crate) fn eval_as<T>(
        &mut self,
        expression: &'a Expression,
        read: impl FnOnce(&Value) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        read(&self.eval(expression)?).map_err(|problem| problem.at(span_of(expression)))
    }

    fn eval_within_limits(&mut self, expression: &'a Expression) -> Result<Value, Problem> {
        self.budget.work(STEPS_PER_NODE)?;
        let value = match expression {
            Expression::Null(_) => Value::Null,
            Expression::Bool(flag) => Value::Bool(*flag.value()),
            Expression::Number(number) => match number.as_i64() {
                Some(whole) if !number.is_f64() => whole.into(),
                _ => Number::from_f64(number.as_f64().unwrap_or(f64::NAN))?.into(),
            },
            Expression::String(text) => self.made(text.as_str().into())?,
            Expression::StringTemplate(template) => self.quoted(template)?,
            Expression::HeredocTemplate(heredoc) => self.heredoc(heredoc)?,
            Expression::Array(items) => self.array(items)?,
            Expression::Object(fields) => self.object(fields)?,
            Expression::ForExpr(each) => self.for_expression(each)?,
            Expression::Parenthesis(inner) => self.eval(inner.inner())?,
            Expression::Variable(_) => self.traverse(expression, &[])?,
            Expression::Traversal(path) => self.traverse(&path.expr, &path.operators)?,
            Expression::Conditional(choice) => self.conditional(choice)?,
            Expression::UnaryOp(operation) => self.unary(operation)?,
            Expression::BinaryOp(operation) => self.binary(operation)?,
            Expression::FuncCall(call) => self.call(call)?,
        };
        if value.depth() > MAX_DEPTH {
            return Err(too_deep());
        }
        self.budget.admit(value.size())?;
        Ok(value)
    }

    /// Pays for a value that shares nothing with older ones.
    fn made(&self, value: Value) -> Result<Value, Problem> {
        self.budget.compute(crate::limits::Size::bytes(value.size().bytes))?;
        Ok(value)
    }

    /// Evaluates an expression that may fail. Reaching a limit is still an error.
    fn attempt(&mut self, expression: &'a Expression) -> Result<Result<Value, Problem>, Problem> {
        match self.eval(expression) {
            Err(problem) if self.budget.is_spent() || problem.message.is_empty() => Err(problem),
            Err(problem) => self.budget.work(STEPS_PER_ERROR).map(|()| Err(problem)),
            value => Ok(value),
        }
    }

    fn call(&mut self, call: &'a FuncCall) -> Result<Value, Problem> {
        let Some(files) = self.files else {
            return Err(Problem::new("a variable's value cannot call a function")
                .help("compute it in `locals`"));
        };
        let name = call.name.name.as_str();
        let function = functions::find(name).filter(|_| !call.name.is_namespaced());
        let written: Vec<_> = call.args.iter().collect();
        match (name, written.as_slice(), function) {
            ("can", &[only], _) => Ok(self.attempt(only)?.is_ok().into()),
            ("try", &[ref earlier @ .., last], _) => {
                for choice in earlier {
                    if let Ok(value) = self.attempt(choice)? {
                        return Ok(value);
                    }
                }
                self.eval(last)
            }
            ("convert", &[value, wanted], _) => {
                let converted = Type::parse(wanted, true)?.convert(&self.eval(value)?)?;
                self.budget.compute(converted.size()).map(|()| converted)
            }
            ("can" | "try" | "convert", _, _) => {
                Err(Problem::new(format!("`{name}` has the wrong number of arguments")))
            }
            (_, _, None) => {
                let problem = Problem::new(format!("there is no function `{name}`"))
                    .at(span_of(&call.name.name));
                Err(problem.suggest(name, functions::names()))
            }
            (_, _, Some(function)) => {
                let mut args =
                    written.iter().map(|arg| self.eval(arg)).collect::<Result<Vec<_>, _>>()?;
                if call.args.expand_final()
                    && let Some(last) = args.pop()
                {
                    self.budget.work(last.size().values)?;
                    args.extend_from_slice(last.items()?);
                }
                function.call(&Call { args: &args, budget: self.budget, files })
            }
        }
    }
}

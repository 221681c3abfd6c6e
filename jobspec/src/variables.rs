//! A job's `variable` and `variables` blocks, and the values that its user gives them.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::Diagnostic;
use hcl::edit::expr::Expression;
use hcl::edit::structure::{Attribute, Block, Structure};

use crate::eval::Evaluator;
use crate::limits::Budget;
use crate::problem::{MOST_PROBLEMS, Problem, Problems, Span, span_of};
use crate::source::Source;
use crate::value::{Type, Value};
use crate::{json, syntax};

/// The values that come from outside the job file, from the weakest source to the strongest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inputs {
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) files: Vec<(String, Vec<u8>)>,
    pub(crate) arguments: BTreeMap<String, String>,
    /// Whether a value for an undeclared variable is let pass.
    pub(crate) lenient: bool,
}

struct Rule<'a> {
    condition: &'a Expression,
    message: String,
}

struct Variable<'a> {
    span: Span,
    wanted: Type,
    value: Setting,
    rules: Vec<Rule<'a>>,
}

enum Setting {
    Unset,
    /// Its problem has been reported.
    Invalid,
    Set(Value),
}

impl From<Option<Value>> for Setting {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Invalid, Self::Set)
    }
}

pub(crate) struct Variables<'a> {
    declared: BTreeMap<&'a str, Variable<'a>>,
    constants: Evaluator<'a>,
}

impl<'a> Variables<'a> {
    pub(crate) fn new(text: &'a str, budget: &'a Budget) -> Self {
        Self { declared: BTreeMap::new(), constants: Evaluator::for_constants(text, budget) }
    }

    /// Declares a variable from a line of a `variables` block.
    pub(crate) fn declare_short(&mut self, line: &'a Attribute, problems: &mut Problems) {
        let default = problems.note(self.constants.eval(&line.value));
        let wanted = default.as_ref().map_or(Type::Any, Type::of);
        let variable =
            Variable { span: span_of(&line.key), wanted, value: default.into(), rules: Vec::new() };
        self.insert(line.key.as_str(), variable, problems);
    }

    pub(crate) fn declare(&mut self, block: &'a Block, problems: &mut Problems) {
        let [label] = block.labels.as_slice() else {
            return problems
                .push(Problem::new("a `variable` block needs one name").at(span_of(&block.ident)));
        };
        if hcl::edit::Ident::try_new(label.as_str()).is_err() {
            let problem = Problem::new(
                "a variable's name is a letter or `_`, then letters, digits, `_` and `-`",
            );
            problems.push(problem.at(span_of(label)));
        }
        let mut variable = Variable {
            span: span_of(label),
            wanted: Type::Any,
            value: Setting::Unset,
            rules: Vec::new(),
        };
        let declared = block
            .body
            .get_attribute("type")
            .and_then(|line| problems.note(Type::parse(&line.value, false)));
        for item in block.body.iter() {
            match item {
                Structure::Attribute(line) if line.has_key("type") => {}
                Structure::Attribute(line) if line.has_key("description") => {
                    problems.note(self.constants.eval_as(&line.value, Value::text));
                }
                Structure::Attribute(line) if line.has_key("default") => {
                    let wanted = declared.as_ref().unwrap_or(&Type::Any);
                    let default = problems
                        .note(self.constants.eval_as(&line.value, |value| wanted.convert(value)));
                    variable.wanted = default.as_ref().map_or(Type::Any, Type::of);
                    variable.value = default.into();
                }
                Structure::Block(rule) if rule.has_ident("validation") => {
                    variable.rules.extend(problems.note(self.rule(rule)))
                }
                _ => problems.push(unexpected(
                    item,
                    "`variable`",
                    &["type", "default", "description", "validation"],
                )),
            }
        }
        variable.wanted = declared.unwrap_or(variable.wanted);
        self.insert(label.as_str(), variable, problems);
    }

    fn insert(&mut self, name: &'a str, variable: Variable<'a>, problems: &mut Problems) {
        let span = variable.span.clone();
        if self.declared.insert(name, variable).is_some() {
            problems.push(
                Problem::new(format!("variable `{name}` is declared more than once")).at(span),
            );
        }
    }

    fn rule(&mut self, block: &'a Block) -> Result<Rule<'a>, Problem> {
        const NAMES: [&str; 2] = ["condition", "error_message"];
        let is_known = |item: &&Structure| {
            item.as_attribute().is_some_and(|line| NAMES.contains(&line.key.as_str()))
        };
        if let Some(item) = block.body.iter().find(|item| !is_known(item)) {
            return Err(unexpected(item, "`validation`", &NAMES));
        }
        let [Some(condition), Some(written)] = NAMES.map(|name| block.body.get_attribute(name))
        else {
            return Err(Problem::new("`validation` needs `condition` and `error_message`")
                .at(span_of(&block.ident)));
        };
        let message = self.constants.eval_as(&written.value, Value::text)?.trim().to_owned();
        if message.starts_with(char::is_lowercase) || !message.ends_with(['.', '?', '!']) {
            let problem = Problem::new(
                "`error_message` must be a sentence, with a capital letter and a full stop",
            );
            return Err(problem.at(span_of(&written.value)));
        }
        Ok(Rule { condition: &condition.value, message })
    }

    /// Applies the user's values. Returns their problems, and adds the files read to `sources`.
    pub(crate) fn assign(
        &mut self,
        inputs: &Inputs,
        job_file: &str,
        sources: &mut Vec<Arc<Source>>,
    ) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (name, text) in &inputs.environment {
            let refused = self.assign_text(name, text, true).err();
            found.extend(refused.map(|problem| {
                problem.about(format_args!("{job_file}: NOMAD_VAR_{name}")).unplaced()
            }));
        }
        for (name, bytes) in &inputs.files {
            match Source::read(name, bytes, &self.constants.budget.limits) {
                Ok(source) => {
                    let mut problems = Problems::default();
                    let result = self.assign_file(&source, inputs.lenient, &mut problems);
                    problems.note(result);
                    found.extend(problems.in_source(&source).map(|mut found| {
                        found.message = format!("{} (a value for {job_file})", found.message);
                        found
                    }));
                    sources.push(source);
                }
                Err(refusal) => found.extend(refusal),
            }
        }
        for (name, text) in &inputs.arguments {
            let refused = self.assign_text(name, text, inputs.lenient).err();
            found.extend(
                refused.map(|problem| {
                    problem.about(format_args!("{job_file}: -var {name}")).unplaced()
                }),
            );
        }
        found.retain(|found| !found.message.is_empty());
        found.truncate(MOST_PROBLEMS);
        found
    }

    /// Sets a variable from the command line or the environment, where only collections are HCL.
    fn assign_text(&mut self, name: &str, text: &str, lenient: bool) -> Result<(), Problem> {
        let budget = self.constants.budget;
        let value = match self.declared.get(name).map(|variable| &variable.wanted) {
            None | Some(Type::Any | Type::Text | Type::Number) => Ok(text.into()),
            Some(_) => {
                let source = Source::of(name, text.trim().to_owned());
                syntax::parse_expression(&source, &budget.limits).and_then(|expression| {
                    Evaluator::for_constants(&source.text, budget).eval(&expression)
                })
            }
        };
        self.set(name, value, lenient)
    }

    fn assign_file(
        &mut self,
        source: &Source,
        lenient: bool,
        problems: &mut Problems,
    ) -> Result<(), Problem> {
        let budget = self.constants.budget;
        if source.is_json() {
            source.require_utf8(|_| false)?;
            let values = Value::from_json(json::parse(&source.text, &budget.limits)?);
            for (name, value) in values.fields()? {
                if let (Err(problem), false) =
                    (self.set(name, Ok(value.clone()), lenient), problems.is_full())
                {
                    problems.push(problem.at(json::span_at(
                        &source.text,
                        &[drover_model::Step::Field(name.to_string().into())],
                    )));
                }
            }
            return Ok(());
        }
        let body = syntax::parse_body(source, &budget.limits)?;
        let mut constants = Evaluator::for_constants(&source.text, budget);
        for line in arguments_only(&body, "a variables file", problems) {
            let result = self.set(line.key.as_str(), constants.eval(&line.value), lenient);
            problems.note(result.map_err(|problem| problem.at(span_of(line))));
        }
        Ok(())
    }

    fn set(
        &mut self,
        name: &str,
        value: Result<Value, Problem>,
        lenient: bool,
    ) -> Result<(), Problem> {
        let Some(variable) = self.declared.get_mut(name) else {
            if lenient {
                return Ok(());
            }
            self.constants.budget.work(1000)?;
            let problem = Problem::new(format!("the job declares no variable `{name}`"));
            return Err(problem.suggest(name, self.declared.keys().copied()));
        };
        variable.value = Setting::Invalid;
        let converted = variable.wanted.convert(&value?);
        variable.value = Setting::Set(
            converted.map_err(|problem| problem.about(format_args!("variable `{name}`")))?,
        );
        Ok(())
    }

    /// Gives `evaluator` the final values, and checks them against their `validation` blocks.
    pub(crate) fn define(self, evaluator: &mut Evaluator<'a>, problems: &mut Problems) {
        for (&name, variable) in &self.declared {
            let value = match &variable.value {
                Setting::Set(value) => Some(value.clone()),
                Setting::Invalid => None,
                Setting::Unset => {
                    let problem = Problem::new(format!("variable `{name}` has no value"))
                        .at(variable.span.clone());
                    problems.push(
                        problem.help(format!("give it a `default`, or pass `-var {name}=...`")),
                    );
                    None
                }
            };
            evaluator.variables.insert(name.to_owned(), value);
        }
        for (name, variable) in self.declared {
            for rule in variable.rules {
                if problems.note(evaluator.eval_as(rule.condition, Value::flag)) == Some(false) {
                    let problem = Problem::new(format!(
                        "the value of variable `{name}` is refused: {}",
                        rule.message
                    ));
                    problems.push(problem.at(span_of(rule.condition)));
                }
            }
        }
    }
}

/// The arguments of a body in which blocks have no place.
pub(crate) fn arguments_only<'a>(
    body: &'a hcl::edit::structure::Body,
    place: &str,
    problems: &mut Problems,
) -> Vec<&'a Attribute> {
    for block in body.blocks() {
        let problem = Problem::new(format!("{place} cannot hold blocks")).at(span_of(&block.ident));
        problems.push(problem.help(format!("write `{} = {{ ... }}`", block.ident.as_str())));
    }
    body.attributes().collect()
}

/// The complaint that `item` is none of the `known` things that `owner` holds.
pub(crate) fn unexpected(item: &Structure, owner: &str, known: &[&str]) -> Problem {
    let (what, name) = match item {
        Structure::Attribute(line) => ("argument", &line.key),
        Structure::Block(block) => ("block", &block.ident),
    };
    let problem =
        Problem::new(format!("{owner} has no {what} `{}`", name.as_str())).at(span_of(name));
    problem.suggest(name.as_str(), known.iter().copied().filter(|known| *known != name.as_str()))
}

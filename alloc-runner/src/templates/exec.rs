//! Runs a template's tree.

use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, SmolStr};

use super::functions::{Call, Entry, Outcome, method};
use super::go::Value;
use super::go::format::plain;
use super::program::Program;
use super::scope::Scope;

/// The most blocks and calls of templates that are open at once.
const DEEPEST_CALLS: usize = 2000;
pub(super) const NO_VALUE: &str = "<no value>";

/// Renders the template `name` of `program`, with `data` as its dot.
pub(super) fn run(
    program: &Program,
    scope: &Scope,
    name: &str,
    data: Value,
) -> Result<String, String> {
    let mut run = Run { program, scope, variables: Vec::new(), out: String::new() };
    run.template(name, data).map(|()| run.out)
}

struct Run<'a> {
    program: &'a Program,
    scope: &'a Scope,
    variables: Vec<(&'a str, Value)>,
    out: String,
}

/// How a list has ended.
#[derive(PartialEq)]
enum Flow {
    Onward,
    Break,
    Continue,
}

/// What a command gives to the function or method at its head.
struct Arguments<'a> {
    written: &'a [Expr],
    piped: Option<Value>,
}

impl Arguments<'_> {
    const NONE: Self = Self { written: &[], piped: None };

    fn is_empty(&self) -> bool {
        self.written.is_empty() && self.piped.is_none()
    }
}

impl<'a> Run<'a> {
    fn template(&mut self, name: &str, data: Value) -> Result<(), String> {
        let undefined = || format!("undefined template: {}", self.scope.shown(name));
        let tree = self.program.tree(name).ok_or_else(undefined)?;
        let outside = std::mem::replace(&mut self.variables, vec![("$", data.clone())]);
        self.list(tree, &data)?;
        self.variables = outside;
        Ok(())
    }

    fn write(&mut self, text: &str) -> Result<(), String> {
        let limits = self.scope.limits;
        let has_room = self.out.len() + text.len() <= limits.bytes;
        let written = has_room.then(|| self.out.push_str(text));
        written.ok_or_else(|| format!("the result is larger than {}", limits.size()))
    }

    fn list(&mut self, list: &'a ListNode, dot: &Value) -> Result<Flow, String> {
        let depth = self.scope.state().depth;
        if depth >= DEEPEST_CALLS {
            return Err(format!("blocks and templates are nested more than {DEEPEST_CALLS} deep"));
        }
        self.scope.state().depth = depth + 1;
        let mut flows = list.nodes.iter().map(|node| self.node(node, dot));
        let flow = flows.find(|flow| *flow != Ok(Flow::Onward));
        self.scope.state().depth = depth;
        flow.unwrap_or(Ok(Flow::Onward))
    }

    fn node(&mut self, node: &'a Node, dot: &Value) -> Result<Flow, String> {
        match node {
            Node::Text(text) => self.write(&text.text)?,
            Node::Action(action) => {
                let value = self.pipeline(&action.pipe, dot)?;
                if action.pipe.decl.is_empty() {
                    self.print(&value)?;
                }
            }
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outside = self.variables.len();
                let value = self.pipeline(&branch.pipe, dot)?;
                let flow = match node {
                    Node::Range(_) => self.range(branch, &value)?,
                    _ if !value.is_true() => None,
                    Node::With(_) => Some(self.list(&branch.body, &value)?),
                    _ => Some(self.list(&branch.body, dot)?),
                };
                let flow = match (flow, &branch.else_body) {
                    (None, Some(other)) => self.list(other, dot)?,
                    (flow, _) => flow.unwrap_or(Flow::Onward),
                };
                self.variables.truncate(outside);
                return Ok(flow);
            }
            Node::Template(call) => {
                self.scope.state().line = call.pos.line;
                self.scope.spend(1)?;
                let data = call.pipe.as_ref().map(|pipe| self.pipeline(pipe, dot)).transpose()?;
                self.template(&call.name, data.unwrap_or(Value::Nil))?;
            }
            Node::List(inner) => return self.list(inner, dot),
            Node::Break(_) => return Ok(Flow::Break),
            Node::Continue(_) => return Ok(Flow::Continue),
            Node::Define(_) => {}
        }
        Ok(Flow::Onward)
    }

    fn print(&mut self, value: &Value) -> Result<(), String> {
        self.scope.measure_anew(std::slice::from_ref(value))?;
        match value {
            Value::Nil => self.write(NO_VALUE),
            Value::Text(text) => self.write(text),
            Value::Pointer(record) => self.write(&plain(&Value::Struct(record.clone()))),
            other => self.write(&plain(other)),
        }
    }

    /// `None` if there was nothing to go over.
    fn range(&mut self, branch: &'a BranchNode, over: &Value) -> Result<Option<Flow>, String> {
        let names = &branch.pipe.decl;
        let turns: Box<dyn Iterator<Item = (Value, Value)>> = match over {
            Value::Nil => return Ok(None),
            Value::List(list) => Box::new((0..).map(Value::int).zip(list.items.iter().cloned())),
            Value::Map(map) => {
                Box::new(map.pairs().into_iter().map(|(key, item)| (key.value(), item)))
            }
            Value::Int(..) | Value::Uint(_) if names.len() > 1 => {
                return Err("a `range` over a number takes only one variable".into());
            }
            Value::Int(end, kind) => {
                Box::new((0..*end).map(|at| (Value::Nil, Value::Int(at, kind))))
            }
            Value::Uint(end) => Box::new((0..*end).map(|at| (Value::Nil, Value::Uint(at)))),
            other => return Err(format!("`range` cannot go over a {}", other.type_name())),
        };
        let outside = self.variables.len();
        let mut flow = None;
        for (key, item) in turns {
            self.scope.spend(1)?;
            for (name, value) in names.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = value;
            }
            flow = Some(Flow::Onward);
            let is_last = self.list(&branch.body, &item)? == Flow::Break;
            self.variables.truncate(outside);
            if is_last {
                break;
            }
        }
        Ok(flow)
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value, String> {
        let found = self.variables.iter_mut().rev().find(|(own, _)| *own == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("the variable {name} is not defined"))
    }

    fn pipeline(&mut self, pipe: &'a PipeNode, dot: &Value) -> Outcome {
        self.scope.state().line = pipe.pos.line;
        self.scope.spend(1)?;
        let mut piped = None;
        for CommandNode { args, .. } in &pipe.commands {
            let [head, written @ ..] = &args[..] else { continue };
            if matches!(head, Expr::Nil(_)) {
                return Err("nil is not a command".into());
            }
            piped = Some(self.expr(head, dot, Arguments { written, piped })?);
        }
        let value = piped.unwrap_or(Value::Nil);
        for name in &pipe.decl {
            if pipe.is_assign {
                *self.variable(name)? = value.clone();
            } else {
                self.variables.push((name, value.clone()));
            }
        }
        Ok(value)
    }

    fn expr(&mut self, expr: &'a Expr, dot: &Value, args: Arguments<'a>) -> Outcome {
        let (receiver, fields): (Value, &[SmolStr]) = match expr {
            Expr::Identifier(_, name) => return self.function(name, dot, args),
            Expr::Field(_, fields) => (dot.clone(), fields),
            Expr::Variable(_, name, fields) => (self.variable(name)?.clone(), fields),
            Expr::Chain(_, inner, fields) => (self.expr(inner, dot, Arguments::NONE)?, fields),
            Expr::Pipe(_, pipe) => (self.pipeline(pipe, dot)?, &[]),
            Expr::Dot(_) => (dot.clone(), &[]),
            Expr::Nil(_) => (Value::Nil, &[]),
            Expr::Bool(_, flag) => (Value::Bool(*flag), &[]),
            Expr::String(_, text) => (Value::from(&**text), &[]),
            Expr::Number(_, Number::Int(number)) => (Value::int(*number), &[]),
            Expr::Number(_, Number::Float(number)) => (Value::Float(*number), &[]),
            Expr::Number(_, Number::Uint(number)) => return Err(format!("{number} overflows int")),
        };
        let Some((last, leading)) = fields.split_last() else {
            let problem = "what is neither a function nor a method takes no arguments";
            return if args.is_empty() { Ok(receiver) } else { Err(problem.into()) };
        };
        // A field of nothing is nothing, but within a chain that is an error.
        if matches!(receiver, Value::Nil) && !self.program.is_strict {
            return Ok(Value::Nil);
        }
        let next = |receiver, name: &SmolStr| self.member(receiver, name, dot, Arguments::NONE);
        let receiver = leading.iter().try_fold(receiver, next)?;
        self.member(receiver, last, dot, args)
    }

    /// A field, a map's entry or a method's result.
    fn member(&mut self, of: Value, name: &str, dot: &Value, args: Arguments<'a>) -> Outcome {
        let field = of.as_record().and_then(|record| record.field(name));
        let found = match (field, &of) {
            (Some(field), _) => field.clone(),
            (_, Value::Nil | Value::NilPointer(_)) => {
                return Err(format!("there is no value to take .{name} of"));
            }
            _ => match (method(&of, name), &of) {
                (Some(entry), _) => return self.call(entry, Some(of), dot, args),
                (None, Value::Map(map)) => match map.get(name) {
                    Some(found) => found,
                    None if self.program.is_strict => {
                        return Err(format!("the map has no key {name:?}"));
                    }
                    None => map.kind.parts().1.zero(),
                },
                _ => return Err(format!("a {} has no field or method {name}", of.type_name())),
            },
        };
        let problem = || format!("{name} is not a method, and takes no arguments");
        if args.is_empty() { Ok(found) } else { Err(problem()) }
    }

    fn function(&mut self, name: &str, dot: &Value, args: Arguments<'a>) -> Outcome {
        if !matches!(name, "and" | "or") || args.is_empty() {
            let entry = self.program.functions.get(name);
            let entry = entry.ok_or_else(|| format!("function {name:?} is not defined"))?;
            self.scope.allow(name)?;
            return self.call(entry, None, dot, args);
        }
        let mut last = Value::Nil;
        for arg in args.written {
            last = self.expr(arg, dot, Arguments::NONE)?;
            if last.is_true() == (name == "or") {
                return Ok(last);
            }
        }
        Ok(args.piped.unwrap_or(last))
    }

    fn call(
        &mut self,
        entry: &Entry,
        receiver: Option<Value>,
        dot: &Value,
        args: Arguments<'a>,
    ) -> Outcome {
        let written = args.written.iter().map(|arg| self.expr(arg, dot, Arguments::NONE));
        let mut all = written.collect::<Result<Vec<_>, _>>()?;
        all.extend(args.piped);
        let receiver = receiver.unwrap_or(Value::Nil);
        Call { args: &all, receiver: &receiver, scope: self.scope, program: self.program }
            .run(entry)
    }
}

//! Turns fields and methods into calls, since the engine's values have no methods, and counts the steps.

use gotmpl::parse::{
    ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr,
};

use super::limits::DEEPEST;
use super::syntax::Mistake;

/// The functions that a template names, each with its line.
#[derive(Default)]
pub(super) struct Rewriter(pub(super) Vec<(SmolStr, usize)>);

fn call(pos: Pos, function: &str, args: impl IntoIterator<Item = Expr>) -> CommandNode {
    CommandNode {
        pos,
        args: [Expr::Identifier(pos, function.into())].into_iter().chain(args).collect(),
    }
}

fn pipe(command: CommandNode) -> PipeNode {
    PipeNode { pos: command.pos, decl: Vec::new(), commands: vec![command], is_assign: false }
}

/// A `print` has no bound of its own, so its arguments are looked at first:
/// `print a b` becomes `_operands "print" a b | print (_operand 0)`.
fn checked(command: CommandNode, is_piped: bool) -> Vec<CommandNode> {
    let (pos, count) = (command.pos, command.args.len() + usize::from(is_piped));
    match &command.args[..] {
        [Expr::Identifier(_, name), written @ ..]
            if matches!(name.as_str(), "print" | "printf" | "println") && count > 1 =>
        {
            let all = [Expr::String(pos, name.as_str().into())].into_iter().chain(written.to_vec());
            let kept = (0..count as i64 - 2).map(|at| {
                Expr::Pipe(pos, pipe(call(pos, "_operand", [Expr::Number(pos, Number::Int(at))])))
            });
            vec![call(pos, "_operands", all), call(pos, name, kept)]
        }
        _ => vec![command],
    }
}

/// The engine's own functions that make a new value, which is then measured.
const MAKING: [&str; 7] = ["html", "js", "print", "printf", "println", "slice", "urlquery"];
/// The most that the engine renders.
const MOST_BRANCHES: usize = 200;

/// How far within blocks a list is.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    blocks: usize,
    /// The same with each `else if`, which is no nesting to the reader, but is in the tree.
    branches: usize,
}

impl Rewriter {
    pub(super) fn list(&mut self, list: &mut ListNode, depth: Depth) -> Result<(), Mistake> {
        let line = list.pos.line;
        if depth.blocks > DEEPEST {
            return Err(Mistake::too_deep(line));
        }
        if depth.branches > MOST_BRANCHES {
            let message = format!("a block has more than {MOST_BRANCHES} branches");
            return Err(Mistake { line, message });
        }
        let beside = Depth { branches: depth.branches + 1, ..depth };
        let within = Depth { blocks: depth.blocks + 1, ..beside };
        for mut node in std::mem::take(&mut list.nodes) {
            let pos = match &mut node {
                Node::Action(action) => Some(self.pipe(&mut action.pipe, 0)?),
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                    self.list(&mut branch.body, within)?;
                    if let Some(other) = &mut branch.else_body {
                        let is_chain = matches!(other.nodes[..], [Node::If(_) | Node::With(_)]);
                        self.list(other, if is_chain { beside } else { within })?;
                    }
                    Some(self.pipe(&mut branch.pipe, 0)?)
                }
                Node::Template(template) => Some(
                    template.pipe.as_mut().map_or(Ok(template.pos), |pipe| self.pipe(pipe, 0))?,
                ),
                Node::List(inner) => self.list(inner, within).map(|()| None)?,
                _ => None,
            };
            list.nodes.extend(pos.map(|pos| {
                let line = Expr::Number(pos, Number::Int(pos.line as i64));
                Node::Action(ActionNode { pos, pipe: pipe(call(pos, "_step", [line])) })
            }));
            list.nodes.push(node);
        }
        Ok(())
    }

    /// `depth` counts the parentheses and the fields around it.
    fn pipe(&mut self, pipe: &mut PipeNode, depth: usize) -> Result<Pos, Mistake> {
        for CommandNode { pos, args } in std::mem::take(&mut pipe.commands) {
            let makes = matches!(
                args.first(),
                Some(Expr::Identifier(_, name)) if MAKING.contains(&name.as_str())
            );
            let mut written = args.into_iter();
            // The first may be a method, to which the others then go.
            let mut args = written.next().map_or(Ok(Vec::new()), |head| self.words(head, depth))?;
            for arg in written {
                args.push(self.value(arg, depth)?);
            }
            let (command, is_piped) = (CommandNode { pos, args }, !pipe.commands.is_empty());
            pipe.commands.extend(checked(command, is_piped));
            pipe.commands.extend(makes.then(|| call(pos, "_bounded", [])));
        }
        // A variable is how a value could be wrapped over and over.
        pipe.commands.extend((!pipe.decl.is_empty()).then(|| call(pipe.pos, "_bounded", [])));
        Ok(pipe.pos)
    }

    fn value(&mut self, expr: Expr, depth: usize) -> Result<Expr, Mistake> {
        let pos = expr.pos();
        Ok(match <[Expr; 1]>::try_from(self.words(expr, depth)?) {
            Ok([only]) => only,
            Err(args) => Expr::Pipe(pos, pipe(CommandNode { pos, args })),
        })
    }

    fn words(&mut self, expr: Expr, depth: usize) -> Result<Vec<Expr>, Mistake> {
        let line = expr.pos().line;
        let deeper = |levels: usize| {
            Some(depth + levels)
                .filter(|depth| *depth <= DEEPEST)
                .ok_or_else(|| Mistake::too_deep(line))
        };
        let (pos, receiver, fields) = match expr {
            Expr::Field(pos, fields) => (pos, Expr::Dot(pos), fields),
            Expr::Variable(pos, name, fields) => {
                (pos, Expr::Variable(pos, name, Vec::new()), fields)
            }
            Expr::Chain(pos, inner, fields) => match (*inner, &fields[..]) {
                (Expr::Identifier(_, name), [method]) if name == "scratch" => {
                    let name = format!("scratch.{method}").into();
                    return self.words(Expr::Identifier(pos, name), depth);
                }
                (inner, _) => (pos, self.value(inner, deeper(fields.len())?)?, fields),
            },
            Expr::Pipe(pos, mut inner) => {
                self.pipe(&mut inner, deeper(1)?)?;
                return Ok(vec![Expr::Pipe(pos, inner)]);
            }
            Expr::Identifier(pos, name) => {
                self.0.push((name.clone(), pos.line));
                return Ok(vec![Expr::Identifier(pos, name)]);
            }
            other => return Ok(vec![other]),
        };
        deeper(fields.len())?;
        Ok(fields.iter().fold(vec![receiver], |args, name| {
            let receiver = Expr::Pipe(pos, pipe(CommandNode { pos, args }));
            call(pos, "_field", [receiver, Expr::String(pos, name.as_str().into())]).args
        }))
    }
}

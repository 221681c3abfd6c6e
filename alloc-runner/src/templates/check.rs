//! What Go's parser refuses and the engine's does not, and the limits on a template's shape.

use drover_model::nearest;
use gotmpl::parse::{Expr, ListNode, Node, PipeNode, SmolStr};

use super::functions::{LEFT_OUT, Table};
use super::go::strings::unquote;
use super::limits::DEEPEST;
use super::syntax::Mistake;

const MOST_BRANCHES: usize = 200;

/// Where in a tree a list is.
#[derive(Clone, Copy, Default)]
struct Depth {
    blocks: usize,
    /// The depth counting each `else if` too, which nests in the tree although it does not look so.
    branches: usize,
    is_in_loop: bool,
}

struct Checker<'a> {
    text: &'a str,
    functions: &'a Table,
    variables: Vec<SmolStr>,
}

/// Checks a tree of `text`. It also reads its strings anew, since in Go `\xff` is a byte.
pub(super) fn check(tree: &mut ListNode, text: &str, functions: &Table) -> Result<(), Mistake> {
    Checker { text, functions, variables: vec!["$".into()] }.list(tree, Depth::default())
}

impl Checker<'_> {
    fn list(&mut self, list: &mut ListNode, depth: Depth) -> Result<(), Mistake> {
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
        for node in &mut list.nodes {
            let is_in_loop = depth.is_in_loop || matches!(node, Node::Range(_));
            match node {
                Node::Action(action) => self.pipe(&mut action.pipe, 0)?,
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                    let outside = self.variables.len();
                    self.pipe(&mut branch.pipe, 0)?;
                    self.list(&mut branch.body, Depth { is_in_loop, ..within })?;
                    if let Some(other) = &mut branch.else_body {
                        let is_chain = matches!(other.nodes[..], [Node::If(_) | Node::With(_)]);
                        self.list(other, if is_chain { beside } else { within })?;
                    }
                    self.variables.truncate(outside);
                }
                Node::Template(call) => call.pipe.iter_mut().try_for_each(|it| self.pipe(it, 0))?,
                Node::List(inner) => self.list(inner, within)?,
                Node::Break(pos) | Node::Continue(pos) if !is_in_loop => {
                    let message = "`break` and `continue` belong within a `range`".into();
                    return Err(Mistake { line: pos.line, message });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `depth` counts the parentheses and the fields around it.
    fn pipe(&mut self, pipe: &mut PipeNode, depth: usize) -> Result<(), Mistake> {
        let mut args = pipe.commands.iter_mut().flat_map(|command| &mut command.args);
        args.try_for_each(|arg| self.expr(arg, depth))?;
        self.variables.extend(pipe.decl.iter().cloned());
        Ok(())
    }

    fn expr(&mut self, expr: &mut Expr, depth: usize) -> Result<(), Mistake> {
        let line = expr.pos().line;
        let deeper = |levels: usize| {
            Some(depth + levels).filter(|sum| *sum <= DEEPEST).ok_or(Mistake::too_deep(line))
        };
        let message = match expr {
            Expr::Variable(_, name, _) if !self.variables.iter().rev().any(|one| one == name) => {
                format!("the variable {name} is not defined")
            }
            Expr::Field(_, fields) | Expr::Variable(_, _, fields) => {
                return deeper(fields.len()).map(drop);
            }
            Expr::Chain(_, inner, fields) => return self.expr(inner, deeper(fields.len())?),
            Expr::Pipe(_, inner) => return self.pipe(inner, deeper(1)?),
            Expr::Identifier(_, name) if !self.functions.contains_key(name.as_str()) => {
                format!("function {:?} is not defined{}", name.as_str(), self.hint(name))
            }
            Expr::String(pos, value) => {
                if let Some(exact) = self.text.get(pos.offset..).and_then(unquote) {
                    *value = exact.into();
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        Err(Mistake { line, message })
    }

    fn hint(&self, name: &str) -> String {
        let reason = LEFT_OUT.iter().find(|(own, _)| *own == name);
        let reason = reason.map(|(_, reason)| format!(": {reason}"));
        let meant = || nearest(name, self.functions.keys().copied());
        reason.or_else(|| Some(format!("; did you mean `{}`?", meant()?))).unwrap_or_default()
    }
}

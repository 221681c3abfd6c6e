//! Turns fields and methods into calls, since the engine's values have no methods, and counts the steps.

use gotmpl::parse::{
    ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr,
};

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

/// Each field is a level of calls, and the stack has an end.
const MOST_FIELDS: usize = 64;

impl Rewriter {
    pub(super) fn list(&mut self, list: &mut ListNode) {
        for mut node in std::mem::take(&mut list.nodes) {
            let pos = match &mut node {
                Node::Action(action) => Some(self.pipe(&mut action.pipe)),
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                    self.list(&mut branch.body);
                    branch.else_body.iter_mut().for_each(|body| self.list(body));
                    Some(self.pipe(&mut branch.pipe))
                }
                Node::Template(template) => {
                    Some(template.pipe.as_mut().map_or(template.pos, |pipe| self.pipe(pipe)))
                }
                Node::List(inner) => {
                    self.list(inner);
                    None
                }
                _ => None,
            };
            list.nodes.extend(pos.map(|pos| {
                Node::Action(ActionNode {
                    pos,
                    pipe: pipe(call(
                        pos,
                        "_step",
                        [Expr::Number(pos, Number::Int(pos.line as i64))],
                    )),
                })
            }));
            list.nodes.push(node);
        }
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Pos {
        for command in &mut pipe.commands {
            let mut args = std::mem::take(&mut command.args).into_iter();
            // The first may be a method, to which the others then go.
            command.args = args.next().map(|head| self.words(head)).unwrap_or_default();
            command.args.extend(args.map(|arg| self.value(arg)));
        }
        // A variable is how a value could be doubled over and over.
        pipe.commands.extend((!pipe.decl.is_empty()).then(|| call(pipe.pos, "_bounded", [])));
        pipe.pos
    }

    fn value(&mut self, expr: Expr) -> Expr {
        let pos = expr.pos();
        match <[Expr; 1]>::try_from(self.words(expr)) {
            Ok([only]) => only,
            Err(args) => Expr::Pipe(pos, pipe(CommandNode { pos, args })),
        }
    }

    fn words(&mut self, expr: Expr) -> Vec<Expr> {
        let (pos, receiver, fields) = match expr {
            Expr::Field(pos, fields) => (pos, Expr::Dot(pos), fields),
            Expr::Variable(pos, name, fields) => {
                (pos, Expr::Variable(pos, name, Vec::new()), fields)
            }
            Expr::Chain(pos, inner, fields) => match (*inner, &fields[..]) {
                (Expr::Identifier(_, name), [method]) if name == "scratch" => {
                    return self.words(Expr::Identifier(pos, format!("scratch.{method}").into()));
                }
                (inner, _) => (pos, self.value(inner), fields),
            },
            Expr::Pipe(pos, mut inner) => {
                self.pipe(&mut inner);
                return vec![Expr::Pipe(pos, inner)];
            }
            Expr::Identifier(pos, name) => {
                self.0.push((name.clone(), pos.line));
                return vec![Expr::Identifier(pos, name)];
            }
            other => return vec![other],
        };
        if fields.len() > MOST_FIELDS {
            return vec![Expr::Chain(pos, Box::new(receiver), fields)];
        }
        fields.iter().fold(vec![receiver], |args, name| {
            call(
                pos,
                "_field",
                [
                    Expr::Pipe(pos, pipe(CommandNode { pos, args })),
                    Expr::String(pos, name.as_str().into()),
                ],
            )
            .args
        })
    }
}

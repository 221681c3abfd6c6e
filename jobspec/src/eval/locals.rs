//! Evaluates `locals` in the order in which they need each other.

use std::collections::HashMap;

use hcl::edit::expr::Traversal;
use hcl::edit::structure::Attribute;
use hcl::edit::visit::{Visit, visit_traversal};

use super::Evaluator;
use super::reference::constant_key;
use crate::problem::{Problem, Problems, span_of};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Started,
    Done,
}

/// Collects the locals that an expression names.
struct Needs<'a> {
    positions: &'a HashMap<&'a str, usize>,
    found: Vec<usize>,
}

impl Visit for Needs<'_> {
    fn visit_traversal(&mut self, path: &Traversal) {
        if path.expr.as_variable().is_some_and(|root| root.as_str() == "local") {
            let name = path.operators.first().and_then(|step| constant_key(step));
            self.found.extend(name.and_then(|name| self.positions.get(name)));
        }
        visit_traversal(self, path);
    }
}

/// Gives `evaluator` the value of each local. Of two with one name, the later counts.
pub(crate) fn define_locals<'a>(
    locals: &[&'a Attribute],
    evaluator: &mut Evaluator<'a>,
    problems: &mut Problems,
) {
    let name = |position: usize| locals[position].key.as_str();
    let positions: HashMap<_, _> =
        (0..locals.len()).map(|position| (name(position), position)).collect();
    let needs = |position: usize| {
        let mut needs = Needs { positions: &positions, found: Vec::new() };
        needs.visit_expr(&locals[position].value);
        (position, needs.found)
    };
    evaluator.locals = positions.keys().map(|&name| (name.to_owned(), None)).collect();

    // A chain of locals can be as long as the file, so this walk keeps its own stack.
    let mut states = vec![State::Waiting; locals.len()];
    for root in (0..locals.len()).filter(|&root| positions[name(root)] == root) {
        let mut stack = Vec::from_iter((states[root] == State::Waiting).then(|| needs(root)));
        while let Some((current, pending)) = stack.last_mut() {
            if problems.is_full() {
                return;
            }
            let current = *current;
            states[current] = State::Started;
            match pending.pop().map(|next| (next, states[next])) {
                Some((next, State::Waiting)) => stack.push(needs(next)),
                Some((next, State::Started)) => {
                    let cycle = stack
                        .iter()
                        .map(|(position, _)| *position)
                        .skip_while(|&position| position != next);
                    let names: Vec<_> = cycle
                        .take(20)
                        .chain([next])
                        .map(|position| format!("local.{}", name(position)))
                        .collect();
                    let problem = Problem::new(format!(
                        "these locals need each other: {}",
                        names.join(" -> ")
                    ));
                    problems.push(problem.at(span_of(&locals[next].key)));
                    pending_without(&mut stack, next);
                }
                Some((_, State::Done)) => {}
                None => {
                    let value = problems.note(evaluator.eval(&locals[current].value));
                    evaluator.locals.insert(name(current).to_owned(), value);
                    states[current] = State::Done;
                    stack.pop();
                }
            }
        }
    }
}

/// Drops the top local's other mentions of `reported`, which would report the same cycle.
fn pending_without(stack: &mut [(usize, Vec<usize>)], reported: usize) {
    if let Some((_, pending)) = stack.last_mut() {
        pending.retain(|&position| position != reported);
    }
}

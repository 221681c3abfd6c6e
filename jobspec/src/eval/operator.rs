//! Arithmetic, comparison, logic and the conditional.

use hcl::edit::expr::{BinaryOp, BinaryOperator, Conditional, UnaryOp, UnaryOperator};

use super::Evaluator;
use crate::problem::{Problem, span_of};
use crate::value::{Type, Value};

impl<'a> Evaluator<'a> {
    pub(super) fn unary(&mut self, operation: &'a UnaryOp) -> Result<Value, Problem> {
        Ok(match operation.operator.value() {
            UnaryOperator::Neg => self.eval_as(&operation.expr, Value::number)?.negated().into(),
            UnaryOperator::Not => (!self.eval_as(&operation.expr, Value::flag)?).into(),
        })
    }

    pub(super) fn binary(&mut self, operation: &'a BinaryOp) -> Result<Value, Problem> {
        use BinaryOperator::*;
        let left = self.eval(&operation.lhs_expr)?;
        let right = self.eval(&operation.rhs_expr)?;
        let in_left = |problem: Problem| problem.at(span_of(&operation.lhs_expr));
        let in_right = |problem: Problem| problem.at(span_of(&operation.rhs_expr));
        let flags =
            || Ok::<_, Problem>((left.flag().map_err(in_left)?, right.flag().map_err(in_right)?));
        let numbers = || {
            Ok::<_, Problem>((left.number().map_err(in_left)?, right.number().map_err(in_right)?))
        };
        self.budget.work(left.size().steps().min(right.size().steps()))?;
        match operation.operator.value() {
            Eq => Ok((left == right).into()),
            NotEq => Ok((left != right).into()),
            And => flags().map(|(left, right)| (left && right).into()),
            Or => flags().map(|(left, right)| (left || right).into()),
            Less => numbers().map(|(left, right)| (left < right).into()),
            LessEq => numbers().map(|(left, right)| (left <= right).into()),
            Greater => numbers().map(|(left, right)| (left > right).into()),
            GreaterEq => numbers().map(|(left, right)| (left >= right).into()),
            Plus => numbers().and_then(|(left, right)| left.plus(right)).map(Value::from),
            Minus => numbers().and_then(|(left, right)| left.minus(right)).map(Value::from),
            Mul => numbers().and_then(|(left, right)| left.times(right)).map(Value::from),
            Div => numbers().and_then(|(left, right)| left.divided_by(right)).map(Value::from),
            Mod => numbers().and_then(|(left, right)| left.remainder(right)).map(Value::from),
        }
    }

    pub(super) fn conditional(&mut self, choice: &'a Conditional) -> Result<Value, Problem> {
        let (taken, other) = match self.eval_as(&choice.cond_expr, Value::flag)? {
            true => (&choice.true_expr, &choice.false_expr),
            false => (&choice.false_expr, &choice.true_expr),
        };
        let taken = self.eval(taken)?;
        // The other branch may fail, but if it has a value then its type counts.
        let Ok(other) = self.attempt(other)? else { return Ok(taken) };
        self.budget.work(taken.size().values + other.size().values)?;
        let common = Type::common([&taken, &other]).map_err(|_| {
            Problem::new("the two results of this condition have no type in common")
        })?;
        if common == Type::of(&taken) {
            return Ok(taken);
        }
        self.budget.compute(taken.size())?;
        common.convert(&taken)
    }
}

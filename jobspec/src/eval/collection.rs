//! Lists, objects and `for` expressions.

use std::collections::BTreeMap;

use hcl::edit::expr::{Array, Expression, ForExpr, Object, ObjectKey};
use hcl::edit::{Decorated, Ident};

use super::Evaluator;
use crate::limits::Size;
use crate::problem::{Problem, span_of};
use crate::value::{Fields, OBJECT_BYTES, Text, Value};

impl<'a> Evaluator<'a> {
    pub(super) fn array(&mut self, array: &'a Array) -> Result<Value, Problem> {
        if self.text.as_bytes().get(span_of(array).start) == Some(&b'{') {
            return self.flattened_object(array);
        }
        self.budget.compute(Size::values(array.len()))?;
        Ok(Value::tuple(array.iter().map(|item| self.eval(item)).collect::<Result<Vec<_>, _>>()?))
    }

    pub(super) fn object(&mut self, object: &'a Object) -> Result<Value, Problem> {
        let mut fields = Fields::new();
        for (key, value) in object.iter() {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str().into(),
                ObjectKey::Expression(key) => self.key(key)?,
            };
            fields.insert(key, self.eval(value.expr())?);
        }
        self.made_object(fields)
    }

    /// An object that the syntax module gave to hcl-rs as a list of keys and values.
    fn flattened_object(&mut self, array: &'a Array) -> Result<Value, Problem> {
        let mut fields = Fields::new();
        for (key, value) in array.iter().step_by(2).zip(array.iter().skip(1).step_by(2)) {
            fields.insert(self.key(key)?, self.eval(value)?);
        }
        self.made_object(fields)
    }

    fn made_object(&self, fields: Fields) -> Result<Value, Problem> {
        let keys: usize = fields.keys().map(|key| key.len()).sum();
        self.budget.compute(Size { values: fields.len(), bytes: OBJECT_BYTES + keys })?;
        Ok(Value::Object(fields.into()))
    }

    fn key(&mut self, key: &'a Expression) -> Result<Text, Problem> {
        match key {
            Expression::Variable(name) => Ok(name.as_str().into()),
            Expression::Null(_) => Ok("null".into()),
            Expression::Traversal(path) if path.expr.is_variable() => {
                Err(Problem::new("this key is ambiguous").at(span_of(key)).help(
                    "put it in quotes if it is a name, or in parentheses if it is a reference",
                ))
            }
            _ => self.eval_as(key, Value::text),
        }
    }

    /// Runs `body` for each entry of `collection`, with the entry's key and value named.
    pub(super) fn for_each(
        &mut self,
        (key_name, value_name): (Option<&'a Decorated<Ident>>, &'a Decorated<Ident>),
        collection: &'a Expression,
        mut body: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let outer = self.bindings.len();
        let entries = self.eval(collection)?;
        for (key, value) in entries.entries().map_err(|problem| problem.at(span_of(collection)))? {
            self.budget.work(super::STEPS_PER_NODE)?;
            self.bindings.extend(key_name.map(|name| (name.as_str(), key)));
            self.bindings.push((value_name.as_str(), value));
            let result = body(self);
            self.bindings.truncate(outer);
            result?;
        }
        Ok(())
    }

    pub(super) fn for_expression(&mut self, each: &'a ForExpr) -> Result<Value, Problem> {
        let mut items = Vec::new();
        let mut groups = BTreeMap::<Text, Vec<Value>>::new();
        let names = (each.intro.key_var.as_ref(), &each.intro.value_var);
        self.for_each(names, &each.intro.collection_expr, |this| {
            if let Some(condition) = &each.cond
                && !this.eval_as(&condition.expr, Value::flag)?
            {
                return Ok(());
            }
            this.budget.compute(Size::values(1))?;
            let Some(written_key) = &each.key_expr else {
                items.push(this.eval(&each.value_expr)?);
                return Ok(());
            };
            let key = this.eval_as(written_key, Value::text)?;
            this.budget.work(Size::bytes(key.len()).steps())?;
            let group = groups.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
            if !each.grouping && !group.is_empty() {
                let problem = Problem::new(format!("two items have the key `{key:.80}`"))
                    .at(span_of(written_key));
                return Err(problem.help("put `...` after the value to group the items by key"));
            }
            group.push(this.eval(&each.value_expr)?);
            Ok(())
        })?;
        if each.key_expr.is_none() {
            return Ok(Value::tuple(items));
        }
        self.budget.compute(Size::bytes(OBJECT_BYTES))?;
        let value = |mut group: Vec<Value>| {
            if each.grouping { Value::tuple(group) } else { group.swap_remove(0) }
        };
        Ok(Value::object(groups.into_iter().map(|(key, group)| (key, value(group)))))
    }
}

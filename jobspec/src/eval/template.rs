//! Strings and heredocs with interpolations and directives.

use hcl::edit::expr::Expression;
use hcl::edit::template::{Directive, Element, ForTemplateExpr, HeredocTemplate, Strip, Template};

use super::Evaluator;
use crate::limits::Size;
use crate::problem::{Problem, span_of};
use crate::value::Value;

/// A template laid flat, because `~` and indentation act on neighbours across directives.
enum Piece<'a> {
    Text(&'a str),
    Insert(&'a Expression),
    /// The pieces up to `otherwise` are for true, and those from there up to `end` for false.
    If {
        condition: &'a Expression,
        otherwise: usize,
        end: usize,
    },
    For {
        head: &'a ForTemplateExpr,
        end: usize,
    },
    /// Where an `else`, `endif` or `endfor` stood.
    Boundary,
}

struct Pieces<'a> {
    all: Vec<Piece<'a>>,
    /// In a heredoc, `~` strips no further than the line.
    by_line: bool,
    strip_next: bool,
}

impl<'a> Pieces<'a> {
    fn of(template: &'a Template, by_line: bool) -> Self {
        let mut pieces = Self { all: Vec::new(), by_line, strip_next: false };
        pieces.add(template);
        pieces
    }

    fn add(&mut self, template: &'a Template) {
        for element in template.iter() {
            match element {
                Element::Literal(text) if self.by_line => {
                    text.split_inclusive('\n').for_each(|line| self.text(line))
                }
                Element::Literal(text) => self.text(text),
                Element::Interpolation(insert) => {
                    self.tag(Piece::Insert(&insert.expr), insert.strip);
                }
                Element::Directive(directive) => self.directive(directive),
            }
        }
    }

    fn directive(&mut self, directive: &'a Directive) {
        match directive {
            Directive::If(branches) => {
                let start = self.tag(Piece::Boundary, branches.if_expr.strip);
                self.add(&branches.if_expr.template);
                let otherwise = self.all.len();
                if let Some(branch) = &branches.else_expr {
                    self.tag(Piece::Boundary, branch.strip);
                    self.add(&branch.template);
                }
                let end = self.tag(Piece::Boundary, branches.endif_expr.strip);
                self.all[start] =
                    Piece::If { condition: &branches.if_expr.cond_expr, otherwise, end };
            }
            Directive::For(each) => {
                let start = self.tag(Piece::Boundary, each.for_expr.strip);
                self.add(&each.for_expr.template);
                let end = self.tag(Piece::Boundary, each.endfor_expr.strip);
                self.all[start] = Piece::For { head: &each.for_expr, end };
            }
        }
    }

    fn text(&mut self, text: &'a str) {
        let strip = std::mem::take(&mut self.strip_next);
        self.all.push(Piece::Text(if strip { text.trim_start() } else { text }));
    }

    fn tag(&mut self, piece: Piece<'a>, strip: Strip) -> usize {
        if let (true, Some(Piece::Text(before))) = (strip.strip_start(), self.all.last_mut()) {
            *before = before.trim_end();
        }
        self.strip_next = strip.strip_end();
        self.all.push(piece);
        self.all.len() - 1
    }

    /// Removes the indentation that all lines share. Blank lines neither count nor change.
    fn dedent(&mut self) {
        let mut lines = Vec::new();
        let mut starts_line = true;
        for piece in &mut self.all {
            match piece {
                Piece::Text(text) => {
                    let ends_line = text.ends_with('\n');
                    if starts_line && !(ends_line && text.trim_start().is_empty()) {
                        lines.push(text);
                    }
                    starts_line = ends_line;
                }
                _ if starts_line => return,
                _ => {}
            }
        }
        let shared =
            lines.iter().map(|line| line.chars().take_while(|c| c.is_whitespace()).count()).min();
        for line in lines {
            let indentation: usize =
                line.chars().take(shared.unwrap_or(0)).map(char::len_utf8).sum();
            *line = &line[indentation..];
        }
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn quoted(&mut self, template: &'a Template) -> Result<Value, Problem> {
        match template.as_single_element() {
            // `"${x}"` is `x` itself, whatever its type.
            Some(Element::Interpolation(only)) => self.eval(&only.expr),
            _ => self.render(&Pieces::of(template, false).all),
        }
    }

    pub(super) fn heredoc(&mut self, heredoc: &'a HeredocTemplate) -> Result<Value, Problem> {
        let span = span_of(heredoc);
        self.budget.work(span.len() / 4)?;
        let mut pieces = Pieces::of(&heredoc.template, true);
        // The syntax module moved `<<` over the dash, so the span starts one byte into `<<-`.
        if self.text.get(span.start..).is_some_and(|written| written.starts_with("<-")) {
            pieces.dedent();
        }
        self.render(&pieces.all)
    }

    fn render(&mut self, pieces: &[Piece<'a>]) -> Result<Value, Problem> {
        self.budget.work(pieces.len())?;
        let mut out = String::new();
        self.render_range(pieces, 0..pieces.len(), &mut out)?;
        Ok(out.into())
    }

    fn render_range(
        &mut self,
        pieces: &[Piece<'a>],
        mut range: std::ops::Range<usize>,
        out: &mut String,
    ) -> Result<(), Problem> {
        while let Some(position) = range.next() {
            self.budget.work(1)?;
            match pieces[position] {
                Piece::Text(text) => self.append(out, text)?,
                Piece::Insert(expression) => {
                    let text = self.eval_as(expression, Value::text)?;
                    self.append(out, &text)?;
                }
                Piece::If { condition, otherwise, end } => {
                    let branch = if self.eval_as(condition, Value::flag)? {
                        position + 1..otherwise
                    } else {
                        otherwise..end
                    };
                    self.render_range(pieces, branch, out)?;
                    range.start = end;
                }
                Piece::For { head, end } => {
                    let names = (head.key_var.as_ref(), &head.value_var);
                    self.for_each(names, &head.collection_expr, |this| {
                        this.render_range(pieces, position + 1..end, out)
                    })?;
                    range.start = end;
                }
                Piece::Boundary => {}
            }
        }
        Ok(())
    }

    fn append(&self, out: &mut String, text: &str) -> Result<(), Problem> {
        self.budget.compute(Size::bytes(text.len()))?;
        out.push_str(text);
        Ok(())
    }
}

//! How two versions of a job differ, line by line.

use askama::Template;
use drover_jobspec::{Change, Diff};

#[derive(Default, Template)]
#[template(path = "diff.html")]
pub(super) struct DiffView {
    lines: Vec<Line>,
}

struct Line {
    class: &'static str,
    text: String,
    note: String,
}

impl DiffView {
    pub(super) fn of(job: &Diff) -> Self {
        let mut view = Self::default();
        view.block(job, 0, format!("job {:?}", job.id));
        view
    }

    fn block(&mut self, diff: &Diff, depth: usize, title: String) {
        let fates = diff.updates.iter().map(|(fate, count)| format!("{count} {fate}"));
        let cause =
            diff.replaced_because_of.iter().map(|field| format!("replaced because of {field}"));
        let notes: Vec<String> = fates.chain(cause).chain(diff.annotations.clone()).collect();
        self.line(diff.change, depth, &title, &notes);
        // A block that is added or deleted whole is named without its fields.
        let is_detailed = diff.change == Change::Edited
            || (diff.id.is_empty() && diff.tasks.is_empty() && diff.annotations.is_empty());
        for field in diff.fields.iter().filter(|field| is_detailed && field.change != Change::None)
        {
            let value = match field.change {
                Change::Edited => format!("{:?} \u{2192} {:?}", field.old, field.new),
                Change::Deleted => format!("{:?}", field.old),
                _ => format!("{:?}", field.new),
            };
            self.line(
                field.change,
                depth + 1,
                &format!("{}: {value}", field.name),
                field.annotations.as_deref().unwrap_or_default(),
            );
        }
        for inner in diff.objects.iter().filter(|_| is_detailed) {
            self.block(inner, depth + 1, inner.name.clone());
        }
        for (kind, parts) in [("group", &diff.task_groups), ("task", &diff.tasks)] {
            for part in
                parts.iter().filter(|part| part.change != Change::None || !part.updates.is_empty())
            {
                self.block(part, depth + 1, format!("{kind} {:?}", part.name));
            }
        }
    }

    fn line(&mut self, change: Change, depth: usize, text: &str, notes: &[String]) {
        let (class, mark) = match change {
            Change::Added => ("added", '+'),
            Change::Deleted => ("deleted", '-'),
            Change::Edited => ("edited", '~'),
            Change::None => ("same", ' '),
        };
        self.lines.push(Line {
            class,
            text: format!("{mark} {}{text}", "  ".repeat(depth)),
            note: notes.join(", "),
        });
    }
}

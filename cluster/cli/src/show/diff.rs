//! How two versions of a job differ.

use drover_jobspec::{Change, Diff};

use super::say;

fn mark(change: Change) -> &'static str {
    match change {
        Change::Added => "+ ",
        Change::Deleted => "- ",
        Change::Edited => "+/- ",
        Change::None => "",
    }
}

fn aside(notes: impl IntoIterator<Item = String>) -> String {
    Some(notes.into_iter().collect::<Vec<_>>())
        .filter(|notes| !notes.is_empty())
        .map(|notes| format!(" ({})", notes.join(", ")))
        .unwrap_or_default()
}

/// What is new or gone as a whole is only named, unless `verbose`.
pub(crate) fn job(job: &Diff, verbose: bool) {
    let contents = |diff: &Diff, depth: usize| {
        if verbose || diff.change == Change::Edited {
            inside(diff, depth);
        }
    };
    say!("{}Job: {:?}", mark(job.change), job.id);
    contents(job, 0);
    for group in &job.task_groups {
        let updates = aside(group.updates.iter().map(|(fate, count)| format!("{count} {fate}")));
        say!("{}Task Group: {:?}{updates}", mark(group.change), group.name);
        group.replaced_because_of.iter().for_each(|field| {
            say!("  Its allocations are replaced because of a change in {field}.")
        });
        contents(group, 1);
        for task in &group.tasks {
            say!("  {}Task: {:?}{}", mark(task.change), task.name, aside(task.annotations.clone()));
            contents(task, 2);
        }
    }
}

fn inside(diff: &Diff, depth: usize) {
    let indent = "  ".repeat(depth);
    for field in diff.fields.iter().filter(|field| field.change != Change::None) {
        let value = match field.change {
            Change::Edited => format!("{:?} => {:?}", field.old, field.new),
            Change::Deleted => format!("{:?}", field.old),
            _ => format!("{:?}", field.new),
        };
        say!(
            "{indent}{}{}: {value}{}",
            mark(field.change),
            field.name,
            aside(field.annotations.clone().unwrap_or_default())
        );
    }
    for block in &diff.objects {
        say!("{indent}{}{} {{", mark(block.change), block.name);
        inside(block, depth + 1);
        say!("{indent}}}");
    }
}

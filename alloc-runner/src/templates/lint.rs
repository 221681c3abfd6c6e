//! Mistakes in templates, found before a job runs.

use drover_model::{Diagnostic, FieldPath, Job, Lint};

use super::follower::check_permissions;
use super::program::Program;

/// A [`Lint`] that refuses a template which does not parse, names an unknown function, or asks for
/// a set-user-id or set-group-id file.
#[derive(Clone, Copy, Debug, Default)]
pub struct TemplateLint;

impl Lint for TemplateLint {
    fn check(&self, job: &Job) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (group_at, group) in job.groups.iter().enumerate() {
            for (task_at, task) in group.tasks.iter().enumerate() {
                for (position, template) in task.templates.iter().enumerate() {
                    let at = FieldPath::root()
                        .field("TaskGroups")
                        .item(group_at)
                        .field("Tasks")
                        .item(task_at)
                        .field("Templates")
                        .item(position);
                    if let Err(problem) = check_permissions(template) {
                        let message =
                            format!("the template for {:?}: {problem}", template.destination);
                        found.push(Diagnostic::error(message).at(at.clone().field("Perms")));
                    }
                    let Err(mistake) = Program::parse(&template.data, template) else { continue };
                    let mut problem = Diagnostic::error(format!(
                        "the template for {:?}, {mistake}",
                        template.destination
                    ))
                    .at(at.field("EmbeddedTmpl"));
                    problem.line_in_field = Some(mistake.line);
                    found.push(problem);
                }
            }
        }
        found
    }
}

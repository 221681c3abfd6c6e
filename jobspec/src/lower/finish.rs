//! The few blocks whose JSON does not mirror what is written.

use super::Part;
use crate::limits::{Budget, Size};
use crate::problem::Problem;

type Finished = Result<(), Problem>;

/// Spells out the short forms, such as `version = ">= 1"`, of a constraint or an affinity.
pub(crate) fn constraint(rule: &mut Part) -> Finished {
    let short_forms = [
        "version",
        "semver",
        "regexp",
        "set_contains",
        "set_contains_all",
        "set_contains_any",
        "distinct_property",
        "distinct_hosts",
    ];
    for operator in short_forms {
        let Some(mut value) = rule.take(operator).filter(|value| value.json != "") else {
            continue;
        };
        if let Some(flag) = value.json.as_bool() {
            value.json = flag.to_string().into();
        }
        rule.set("Operand", Part::new(operator, value.span()));
        rule.set(if operator == "distinct_property" { "LTarget" } else { "RTarget" }, value);
    }
    if rule.json["Operand"] == "" {
        rule.take("Operand");
    }
    for (name, unset) in [("LTarget", ""), ("Operand", "="), ("RTarget", "")] {
        rule.fill(name, unset);
    }
    Ok(())
}

pub(crate) fn periodic(periodic: &mut Part) -> Finished {
    if periodic.has("Spec") || periodic.has("Specs") {
        periodic.fill("SpecType", "cron");
    }
    Ok(())
}

pub(crate) fn network(network: &mut Part) -> Finished {
    for port in network.take_all("port") {
        network.push(
            if port.json["Value"].as_i64() > Some(0) { "ReservedPorts" } else { "DynamicPorts" },
            port,
        );
    }
    Ok(())
}

pub(crate) fn scaling(scaling: &mut Part) -> Finished {
    let kind = match scaling.take("label") {
        None => "horizontal",
        Some(label) if label.json == "cpu" => "vertical_cpu",
        Some(label) if label.json == "mem" => "vertical_mem",
        Some(label) => {
            return Err(
                Problem::new("a task's `scaling` is for \"cpu\" or \"mem\"").at(label.span())
            );
        }
    };
    if let Some(written) =
        scaling.take("Type").filter(|written| written.json != kind && written.json != "")
    {
        return Err(Problem::new(format!("the `type` of this block can only be {kind:?}"))
            .at(written.span()));
    }
    for (name, text) in [("Type", kind), ("ID", ""), ("Namespace", "")] {
        scaling.fill(name, text);
    }
    scaling.fill("CreateIndex", 0);
    scaling.fill("ModifyIndex", 0);
    Ok(())
}

/// Separates the default identity from the task's other identities.
pub(crate) fn task(task: &mut Part) -> Finished {
    for identity in task.take_all("Identities") {
        if !task.has("Identity")
            && (identity.json["Name"] == "" || identity.json["Name"] == "default")
        {
            task.set("Identity", identity);
        } else {
            task.push("Identities", identity);
        }
    }
    Ok(())
}

/// Names the job, and gives each task outside a group a group of its own.
pub(crate) fn job(job: &mut Part) -> Finished {
    if let Some(label) = job.take("label") {
        for name in ["ID", "Name"] {
            if !job.has(name) {
                job.set(name, label.clone());
            }
        }
    }
    job.fill("Dispatched", false);
    let groups = job.take_all("TaskGroups");
    for task in job.take_all("task") {
        let mut group = Part::object(task.span());
        group.fill("Name", task.json["Name"].clone());
        group.push("Tasks", task);
        job.push("TaskGroups", group);
    }
    groups.into_iter().for_each(|group| job.push("TaskGroups", group));
    Ok(())
}

/// Copies the `vault` and `secret` blocks of the job and its groups into their tasks.
pub(super) fn hand_down(job: &mut Part, budget: &Budget) -> Finished {
    let copy = |block: &Part| {
        let bytes = block.json.to_string().len();
        budget.emit(Size { values: bytes / 4, bytes }).map(|()| block.clone())
    };
    let job_vault = job.take("vault");
    let job_secrets = job.take_all("secret");
    for mut group in job.take_all("TaskGroups") {
        let vault = group.take("vault");
        let secrets = group.take_all("secret");
        for mut task in group.take_all("Tasks") {
            if let Some(vault) =
                vault.as_ref().or(job_vault.as_ref()).filter(|_| !task.has("Vault"))
            {
                task.set("Vault", copy(vault)?);
            }
            for secret in secrets.iter().chain(&job_secrets) {
                task.push("Secrets", copy(secret)?);
            }
            group.push("Tasks", task);
        }
        job.push("TaskGroups", group);
    }
    Ok(())
}

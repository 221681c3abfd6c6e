//! Shares of a device, counted resources, and rules between jobs.

use drover_jobspec::{Change, Diff, Parser, diff, node_pool};
use drover_model::Job;
use serde_json::json;

use crate::SHOP;

const TRAINER: &str = r#"job "trainer" {
  group "g" {
    job_affinity {
      job    = "cache"
      weight = 50
    }
    job_anti_affinity {
      job       = "db"
      group     = "primary"
      attribute = "${meta.rack}"
    }
    task "t" {
      driver = "docker"
      resources {
        custom = {
          licence     = 2
          "acme/seat" = 1
        }
        device "gpu" {
          share = 0.25
          constraint {
            attribute = "${device.attr.memory}"
            operator  = ">="
            value     = "16 GiB"
          }
          affinity {
            attribute = "${device.model}"
            value     = "T4"
          }
        }
      }
    }
  }
}
"#;

fn job(file: &str) -> Job {
    let (_, valid) = Parser::new().check("j.hcl", file).unwrap();
    assert_eq!(valid.warnings.to_string(), "");
    valid.job
}

fn trainer_with(old: &str, new: &str) -> String {
    assert!(TRAINER.contains(old), "{old}");
    TRAINER.replacen(old, new, 1)
}

#[test]
fn each_setting_reaches_the_job_and_comes_back_from_its_json() {
    let read = job(TRAINER);
    let json = serde_json::to_value(&read).unwrap();
    let group = &json["TaskGroups"][0];
    let beside = json!([{ "Job": "cache", "Group": "", "Attribute": "", "Weight": 50 }]);
    let apart =
        json!([{ "Job": "db", "Group": "primary", "Attribute": "${meta.rack}", "Weight": null }]);
    assert_eq!((&group["JobAffinities"], &group["JobAntiAffinities"]), (&beside, &apart));
    let resources = &group["Tasks"][0]["Resources"];
    assert_eq!(resources["Custom"], json!({ "licence": 2, "acme/seat": 1 }));
    let device = &resources["Devices"][0];
    assert_eq!(device["Share"], 0.25);
    assert_eq!(device["Constraints"][0]["LTarget"], "${device.attr.memory}");
    assert_eq!(device["Affinities"][0]["LTarget"], "${device.model}");
    assert_eq!(job(&json.to_string()), read);
}

#[test]
fn a_job_that_uses_none_of_them_has_no_field_that_nomad_lacks() {
    for file in [SHOP, &crate::with_task("resources {\ndevice \"gpu\" {}\n}")] {
        let (spec, valid) = Parser::new().check("j.hcl", file).unwrap();
        let both = json!([spec.json(), valid.job]).to_string();
        for field in ["\"Share\"", "\"Custom\"", "JobAffinities", "JobAntiAffinities"] {
            assert!(!both.contains(field), "{field}");
        }
    }
}

#[test]
fn counts_are_an_argument_or_a_block() {
    let [argument, block] = ["custom = { licence = 1 + 1 }", "custom {\nlicence = 2\n}"]
        .map(|custom| job(&crate::with_task(&format!("resources {{\n{custom}\n}}"))));
    assert_eq!(argument.groups[0].custom_demand(), [("licence", 2)]);
    assert_eq!(argument, block);

    let pool = node_pool("p.hcl", "node_pool \"p\" {\ncustom_resources = { licence = 10 }\n}");
    assert_eq!(pool.unwrap(), json!({ "Name": "p", "CustomResources": { "licence": 10 } }));
}

#[test]
fn a_mistake_is_named_at_its_line() {
    for (old, new, line, message) in [
        ("weight = 50", "weight = 0", 5, "`weight` must be from 1 to 100"),
        ("weight = 50", "wieght = 50", 5, "`weight`"),
        ("${meta.rack}", "rack", 10, "`attribute` must refer to the node"),
        ("licence     = 2", "licence = 1.5", 16, "whole number"),
        ("\"acme/seat\" = 1", "\"acme/seat\" = -1", 17, "0 or more"),
        ("licence     = 2", "cpu = 2", 15, "is built in"),
        ("share = 0.25", "share = 1.5", 20, "`share` must be from 0.001 to 1"),
        ("share = 0.25", "share = \"half\"", 20, "a number"),
        ("share = 0.25", "count = 2\nshare = 0.5", 21, "`count` must be 1"),
    ] {
        let said = Parser::new().check("j.hcl", trainer_with(old, new)).unwrap_err().to_string();
        assert!(said.contains(message) && said.contains(&format!("j.hcl:{line}:")), "{said}");
    }
    let json = serde_json::to_string(&job(TRAINER)).unwrap().replace("0.25", "\n\"half\"");
    let said = Parser::new().check("j.json", json).unwrap_err().to_string();
    assert!(said.contains("`share` must be a number") && said.contains("j.json:2:"), "{said}");
}

#[test]
fn a_diff_shows_each_setting() {
    fn changed(diff: &Diff) -> Vec<String> {
        let own = diff.fields.iter().filter(|field| field.change != Change::None);
        let own = own.map(|it| format!("{}.{}: {} => {}", diff.name, it.name, it.old, it.new));
        let inner = diff.objects.iter().chain(&diff.task_groups).chain(&diff.tasks);
        own.chain(inner.flat_map(changed)).collect()
    }
    for (old, new, shown) in [
        ("0.25", "0.5", "Device.Share: 0.25 => 0.5"),
        ("share = 0.25", "", "Device.Share: 0.25 => "),
        ("licence     = 2", "licence = 3", "Resources.Custom[licence]: 2 => 3"),
        ("weight = 50", "weight = 60", "JobAffinity.Weight: 50 => 60"),
        ("primary", "replica", "JobAntiAffinity.Group: primary => replica"),
    ] {
        assert_eq!(changed(&diff(Some(&job(TRAINER)), &job(&trainer_with(old, new)))), [shown]);
    }
}

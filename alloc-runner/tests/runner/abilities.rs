use drover_alloc_runner::{Abilities, Feature};
use drover_model::Lint;
use drover_model::testing::JobBuilder;

use crate::machine::service;

fn problems(abilities: &Abilities, job: JobBuilder) -> Vec<String> {
    abilities.check(&job.build()).iter().map(ToString::to_string).collect()
}

#[test]
fn what_nodes_cannot_do_is_refused_by_name_and_place() {
    let job = service("true")
        .dynamic_port("http")
        .group(|group| group.networks[0].mode = "bridge".into())
        .task(|task| {
            task.driver = "docker".into();
            task.vault = Some(Default::default());
        });
    assert_eq!(
        problems(&Abilities::default(), job.clone()),
        [
            "TaskGroups[0].Tasks[0].Driver: driver \"docker\" is not built in, so the task waits for a node that has it (use one of: raw_exec)",
            "TaskGroups[0].Networks[0].Mode: a network `mode` other than \"host\" is not supported",
            "TaskGroups[0].Tasks[0].Vault: `vault` is not supported",
        ]
    );
    let more = Abilities::default().feature(Feature::Vault).feature(Feature::OwnNetworks);
    assert_eq!(problems(&more.driver("docker", |_| Ok(())), job), [""; 0]);
}

#[test]
fn a_wrong_config_is_refused_before_any_node_sees_it() {
    assert_eq!(
        problems(&Abilities::default(), service("").task(|task| task.config.clear())),
        ["TaskGroups[0].Tasks[0].Config: raw_exec: the `config` block needs a `command`"]
    );
}

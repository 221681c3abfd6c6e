//! Reading Nomad's policy language.

use std::rc::Rc;

use drover_model::acl::Capability::{self, *};
use drover_model::acl::{Rule, Scope};
use drover_model::{Diagnostic, nearest};

use crate::hcl1::{self, Findings, Section, Source};

const MAX_NAME_BYTES: usize = 128;

/// What one kind of block may hold.
struct Grammar {
    /// What each `policy` but `deny` stands for.
    policies: &'static [(&'static str, &'static [Capability])],
    capabilities: &'static [Capability],
    /// Capabilities over what Drover does not have. They are valid, and there is nothing to allow.
    idle: &'static str,
}

const NAMESPACE: Grammar = Grammar {
    policies: &[
        ("read", &[ListJobs, ParseJob, ReadJob]),
        ("write", &[ListJobs, ReadJob, SubmitJob, DispatchJob, ReadFs, AllocExec, AllocLifecycle]),
        ("scale", &[ListScalingPolicies, ReadScalingPolicy, ReadJobScaling, ScaleJob]),
    ],
    capabilities: &[
        ListJobs,
        ParseJob,
        ReadJob,
        SubmitJob,
        RegisterJob,
        RevertJob,
        DeregisterJob,
        PurgeJob,
        EvaluateJob,
        PlanJob,
        TagJobVersion,
        StableJob,
        DispatchJob,
        ForcePeriodicJob,
        ScaleJob,
        ReadJobScaling,
        ListScalingPolicies,
        ReadScalingPolicy,
        FailDeployment,
        PauseDeployment,
        PromoteDeployment,
        UnblockDeployment,
        JudgeAllocs,
        ReadLogs,
        ReadFs,
        AllocExec,
        AllocNodeExec,
        AllocLifecycle,
        CollectAlloc,
    ],
    idle: "cancel-deployment csi-list-volume csi-mount-volume csi-read-volume csi-register-plugin csi-write-volume \
        delete-service-registration host-volume-create host-volume-delete host-volume-read host-volume-register \
        host-volume-write pause-allocation sentinel-override submit-recommendation",
};
const VARIABLES: Grammar =
    Grammar { policies: &[], capabilities: &[List, Read, Write, Destroy], idle: "" };
const NODE_POOL: Grammar = Grammar {
    policies: &[("read", &[Read]), ("write", &[Read, Write, Delete])],
    capabilities: &[Read, Write, Delete],
    idle: "",
};
const HOST_VOLUME: Grammar = Grammar {
    policies: &[("read", &[MountReadOnly]), ("write", &[MountReadWrite])],
    capabilities: &[MountReadOnly, MountReadWrite],
    idle: "",
};
const PLAIN: Grammar = Grammar {
    policies: &[("read", &[Read]), ("write", &[Read, Write])],
    capabilities: &[],
    idle: "",
};
/// A snapshot holds every token, so no `policy` stands for saving one.
const OPERATOR: Grammar = Grammar {
    policies: &[
        ("read", &[Read, KeyringRead]),
        ("write", &[Read, Write, KeyringRead, KeyringRotate, KeyringDelete]),
    ],
    capabilities: &[SnapshotSave, KeyringRead, KeyringRotate, KeyringDelete],
    idle: "license-read",
};
const ABSENT: Grammar = Grammar {
    policies: &[("list", &[]), ("read", &[]), ("write", &[])],
    capabilities: &[],
    idle: "sentinel-read sentinel-submit sentinel-delete",
};

/// The rules in `text`, or all that is wrong with it.
pub(crate) fn parse(text: &str) -> Result<Vec<Rule>, Vec<Diagnostic>> {
    let source = Rc::new(Source {
        name: "policy".into(),
        text: text.trim_start_matches('\u{feff}').to_owned(),
    });
    let entries = hcl1::parse(&source).map_err(|problem| vec![*problem])?;
    let mut findings = Findings::default();
    let rules = Section::read(String::new(), entries.iter().collect(), &mut findings, read);
    if findings.errors.is_empty() { Ok(rules) } else { Err(findings.errors) }
}

fn read(root: &mut Section<'_>) -> Vec<Rule> {
    let mut rules = Vec::new();
    root.each_named("namespace", |namespace, block| {
        rules.push(named(block, Scope::Namespace, namespace, &NAMESPACE));
        // A name that is too long has been refused, and is not copied for each of its paths.
        let namespace = &namespace[..namespace.floor_char_boundary(MAX_NAME_BYTES)];
        block.block("variables", |variables| {
            variables.each_named("path", |path, block| {
                if path.is_empty() || path.starts_with('/') {
                    block.refuse(
                        "capabilities",
                        "would allow nothing: a variable's path does not begin with a slash",
                    );
                }
                rules.push(Rule::new(
                    Scope::Variables(namespace.to_owned(), path.to_owned()),
                    granted(block, &VARIABLES),
                ));
            });
        });
    });
    root.each_named("node_pool", |name, block| {
        rules.push(named(block, Scope::NodePool, name, &NODE_POOL))
    });
    root.each_named("host_volume", |name, block| {
        rules.push(named(block, Scope::HostVolume, name, &HOST_VOLUME))
    });
    let single = [
        ("node", Some(Scope::Nodes), &PLAIN),
        ("agent", Some(Scope::Agents), &PLAIN),
        ("operator", Some(Scope::Operator), &OPERATOR),
        ("plugin", None, &ABSENT),
        ("quota", Some(Scope::Quotas), &PLAIN),
        ("sentinel", None, &ABSENT),
    ];
    for (key, scope, grammar) in single {
        let count = root.count(key);
        let (capabilities, is_empty) = root.block(key, |block| {
            (granted(block, grammar), !block.has("policy") && !block.has("capabilities"))
        });
        if count > 1 || count == 1 && is_empty {
            root.refuse(key, "must be one block, with a `policy`");
        }
        rules.extend(scope.filter(|_| count > 0).map(|scope| Rule::new(scope, capabilities)));
    }
    rules
}

fn named(
    block: &mut Section<'_>,
    scope: fn(String) -> Scope,
    name: &str,
    grammar: &Grammar,
) -> Rule {
    if name.is_empty()
        || name.len() > MAX_NAME_BYTES
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_*.".contains(&byte))
    {
        block.refuse(
            "policy",
            "is for a name that nothing can have: use letters, digits, `-`, `_` and `*`",
        );
    }
    Rule::new(scope(name.to_owned()), granted(block, grammar))
}

fn granted(block: &mut Section<'_>, grammar: &Grammar) -> Vec<Capability> {
    let policy = |word: &str| match grammar.policies.iter().find(|(known, _)| *known == word) {
        Some((_, capabilities)) => Ok(*capabilities),
        None if word == "deny" => Ok(&[Deny][..]),
        None => Err(format!(
            "use {}",
            grammar
                .policies
                .iter()
                .map(|(known, _)| *known)
                .chain(["deny"])
                .collect::<Vec<_>>()
                .join(", ")
        )),
    };
    let capability = |word: &str| {
        let mut known = grammar.capabilities.iter().copied().chain([Deny]);
        match known.clone().find(|known| known.as_str() == word) {
            None if !grammar.idle.split_whitespace().any(|idle| idle == word) => {
                Err(nearest(word, known.by_ref().map(Capability::as_str))
                    .map_or("there is no such capability here".into(), |meant| {
                        format!("did you mean {meant:?}?")
                    }))
            }
            found => Ok(found),
        }
    };
    let mut all = block.with("policy", policy).unwrap_or_default().to_vec();
    all.extend(block.list("capabilities", capability).into_iter().flatten());
    all
}

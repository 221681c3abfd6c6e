//! Writes to the tables that no controller but the collector looks after.

use drover_model::acl::{Policy, Token, TokenKind};
use drover_model::{
    AccessorId, JobKey, NamespaceRecord, NodePool, Period, Sealed, Secret, Timestamp, VariableKey,
};
use drover_state::Command;
use drover_state::command::{
    ChangeVariable, DeleteNamespace, DeleteNodePool, DeletePolicy, PutNamespace, PutNodePool,
    PutPolicy, PutToken, TagVersion, VariableStep,
};
use rand::RngExt;
use rand::rngs::SmallRng;

pub(super) fn draw(now: Timestamp, rng: &mut SmallRng) -> Command {
    let (job, variable) = (JobKey::new("default", "web"), VariableKey::new("team", "settings"));
    match rng.random_range(0..11) {
        0 => {
            let namespace = NamespaceRecord { name: "team".into(), ..NamespaceRecord::default() };
            PutNamespace::new(namespace).into()
        }
        1 => {
            let pool = NodePool { name: "team".into(), ..NodePool::default() };
            PutNodePool::new(pool).into()
        }
        2 => {
            let policy = Policy { name: "team".into(), ..Policy::default() };
            PutPolicy::new(policy).into()
        }
        3 => {
            let token = Token {
                accessor: AccessorId::random(rng),
                kind: TokenKind::Management,
                expires: Some(now + Period::from_secs(10)),
                ..Token::default()
            };
            let secret = Secret::new(AccessorId::random(rng).to_string());
            PutToken::new(token, secret).into()
        }
        4 => ChangeVariable::new(variable, VariableStep::Put(Sealed::default())).into(),
        5 => TagVersion { description: Some(String::new()), ..TagVersion::new(job, "kept".into()) }
            .into(),
        6 => DeleteNamespace::new("team".into()).into(),
        7 => DeleteNodePool::new("team".into()).into(),
        8 => DeletePolicy::new("team".into()).into(),
        9 => ChangeVariable::new(variable, VariableStep::Delete).into(),
        _ => TagVersion::new(job, "kept".into()).into(),
    }
}

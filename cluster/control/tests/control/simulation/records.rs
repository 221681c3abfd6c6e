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
            let mut namespace = NamespaceRecord::default();
            namespace.name = "team".into();
            PutNamespace::new(namespace).into()
        }
        1 => {
            let mut pool = NodePool::default();
            pool.name = "team".into();
            PutNodePool::new(pool).into()
        }
        2 => {
            let mut policy = Policy::default();
            policy.name = "team".into();
            PutPolicy::new(policy).into()
        }
        3 => {
            let mut token = Token::default();
            token.accessor = AccessorId::random(rng);
            token.kind = TokenKind::Management;
            token.expires = Some(now + Period::from_secs(10));
            let secret = Secret::new(AccessorId::random(rng).to_string());
            PutToken::new(token, secret).into()
        }
        4 => ChangeVariable::new(variable, VariableStep::Put(Sealed::default())).into(),
        5 => TagVersion::set(job, None, "kept".into(), String::new()).into(),
        6 => DeleteNamespace::new("team".into()).into(),
        7 => DeleteNodePool::new("team".into()).into(),
        8 => DeletePolicy::new("team".into()).into(),
        9 => ChangeVariable::new(variable, VariableStep::Delete).into(),
        _ => TagVersion::unset(job, "kept".into()).into(),
    }
}

//! Access control: ACL tokens, policies, roles and capabilities.
//!
//! A [`Token`] has [`Policy`]s, its own and those of its [`Role`]s. A policy is a list of
//! [`Rule`]s, each granting [`Capability`]s in a [`Scope`]. [`Rights`] is what they add up to.
//!
//! ```
//! use drover_model::acl::{Capability, Policy, Rights, Rule, Scope};
//!
//! let mut policy = Policy::default();
//! policy.rules.push(Rule::new(Scope::Namespace("team-*".into()), [Capability::ReadJob]));
//! let rights = Rights::of(vec![policy.into()]);
//! assert!(rights.in_namespace(&"team-a".into(), Capability::ReadJob));
//! assert!(!rights.in_namespace(&"default".into(), Capability::ReadJob));
//! ```

mod capability;
mod permission;
mod policy;
mod rights;
mod token;

pub use capability::Capability;
pub use permission::Permission;
pub use policy::{Attachment, Policy, Role, Rule, Scope};
pub use rights::{Rights, TaskName};
pub use token::{OneTimeToken, Token, TokenKind};

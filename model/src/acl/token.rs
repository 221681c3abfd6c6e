//! Tokens. Their secrets are kept apart, so that nothing which shows a token can show its secret.

use crate::block::{block, words};
use crate::{AccessorId, Index, RoleId, Timestamp};

words! {
    /// Where a token's rights come from.
    pub enum TokenKind {
        /// From its policies and roles.
        Client = "client",
        /// It has all.
        Management = "management",
    }
}

block! {
    /// All that is known of a token but its secret.
    pub struct Token {
        /// Identifies it, and proves nothing.
        accessor "AccessorID": AccessorId,
        /// Whose it is.
        name "Name": String,
        /// Where its rights come from.
        kind "Type": TokenKind = TokenKind::Client,
        /// The names of its policies, which need not exist.
        policies "Policies": Vec<String>,
        /// Its roles.
        roles "Roles": Vec<RoleId>,
        /// Whether it holds in every region.
        global "Global": bool,
        /// When it was made.
        create_time "CreateTime": Timestamp,
        /// When it stops working.
        expires "ExpirationTime": Option<Timestamp>,
        /// The write that made it.
        create_index "CreateIndex": Index,
        /// The write that last changed it.
        modify_index "ModifyIndex": Index,
    }
}

impl Token {
    /// Whether it has stopped working by `now`.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|end| end <= now)
    }
}

block! {
    /// A one-time token: its secret is exchanged, once, for that of a token.
    pub struct OneTimeToken {
        /// The token that it stands for.
        accessor "AccessorID": AccessorId,
        /// When it stops working.
        expires "ExpiresAt": Timestamp,
    }
}

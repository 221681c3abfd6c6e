//! Tokens. Their secrets are kept apart, so that nothing which shows a token can show its secret.

use crate::block::{block, words};
use crate::{AccessorId, Index, RoleId, Timestamp};

words! {
    /// Where a token's rights come from.
    pub enum TokenKind {
        /// A client token has the rights of its policies and roles.
        Client = "client",
        /// A management token has all rights.
        Management = "management",
    }
}

block! {
    /// An ACL token, without its secret.
    pub struct Token {
        /// The token's public id, which cannot be used to authenticate.
        accessor "AccessorID": AccessorId,
        /// A name for people to recognise the token by.
        name "Name": String,
        /// Where its rights come from.
        kind "Type": TokenKind = TokenKind::Client,
        /// The names of its policies, which need not exist.
        policies "Policies": Vec<String>,
        /// Its roles.
        roles "Roles": Vec<RoleId>,
        /// Whether the token is valid in every region.
        global "Global": bool,
        /// When it was made.
        create_time "CreateTime": Timestamp,
        /// When it stops working.
        expires "ExpirationTime": Option<Timestamp>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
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

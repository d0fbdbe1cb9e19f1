//! The types and reasons of the tailnet kinds' conditions. Users see the variants' names, which
//! `docs/tailnet.md` explains.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    ApiReachable,
    ApiKeyValid,
    HeadscaleCompatible,
    UsersUnique,
    PolicyMode,
    PolicyRendered,
    PolicyApplied,
    HostsRendered,
    TagKnown,
    Registered,
    RoutesGranted,
    TargetsReachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    AliasConflict,
    Applied,
    BaseAllowsEverything,
    BaseInvalid,
    BaseNotFound,
    Compatible,
    Connected,
    Database,
    Deleting,
    DryRun,
    DuplicateUsers,
    FileMode,
    Granted,
    Incompatible,
    Invalid,
    Known,
    NameConflict,
    NamespaceNotAllowed,
    NoGrant,
    NoRoute,
    NoTag,
    NodeRemoved,
    NotAdvertised,
    NotApproved,
    NotChecked,
    NotLoggedIn,
    NotProgrammed,
    NotRendered,
    NotWritten,
    Pending,
    PodNotReady,
    Programmed,
    Reachable,
    Refused,
    Registered,
    Rejected,
    Rendered,
    SecretNotFound,
    ServerConflict,
    TagConflict,
    TagUnknown,
    TailnetNotFound,
    TailnetNotReady,
    Unauthorized,
    Unique,
    Unreachable,
    Valid,
}

impl fmt::Display for ConditionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

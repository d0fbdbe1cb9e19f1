//! What the two sides say.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smartnat_core::edge::{EdgeCounters, EdgeFault, Explanation, Host, HostReport, Question, Site};
use smartnat_core::plan::ObjectRef;
use smartnat_core::tunnel::{Answers, Drops, Session, SessionStatus};
use smartnat_tunnel::Fingerprint;

use super::shared::Shared;

pub const VERSION: Version = Version {
    newest: 2,
    oldest: 2,
};
/// The largest message from an edge. It has room for the counters of 50,000 objects.
pub const MAX_TO_AGENT: usize = 16 << 20;
pub const MAX_TO_EDGE: usize = 256 << 20;
const MAX_TEXT_BYTES: usize = 1024;

pub type CountersByObject = BTreeMap<ObjectRef, EdgeCounters>;

/// The versions of the protocol that one side speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub newest: u32,
    pub oldest: u32,
}

/// `H` is another type only to read a message whose host cannot be decoded.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToEdge<H = Box<Host>> {
    Hello(Version),
    /// Why this edge may not serve. The agent then hangs up.
    Refused(String),
    Site(Arc<Site>),
    /// `None` once no host refers to it.
    Shared(u64, Option<Shared>),
    Host {
        key: Arc<str>,
        host: Option<H>,
        /// The places in the host that were emptied, each with the id of what belongs there.
        shared: Vec<(usize, u64)>,
    },
    Endpoints(Arc<str>, Option<Arc<[SocketAddr]>>),
    /// The changes so far make the table with this number.
    Commit(u64),
    /// The agent holds this edge's listeners. It steers to them, or would if no newer edge ran.
    Admitted,
    /// Comes with the listeners of an edge that has stopped, in which connections may wait.
    Adopt,
    /// The answer has the same number.
    Ask(u64, Query),
    /// When the edge that gets the new connections has started.
    Current(u64),
    /// For the session with this number.
    Answers(u64, Answers),
    /// Comes with the socket that the edge has asked for, or says why not.
    Socket(SocketAddr, Option<String>),
    /// What the kernel has dropped, by TunnelBinding.
    Drops(BTreeMap<Arc<str>, Drops>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    Counters,
    Explain(Question),
    Fingerprint,
    Sessions,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Explanation(Box<Explanation>),
    Fingerprint(Result<Fingerprint, String>),
    Sessions(Vec<SessionStatus>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    Hello {
        version: Version,
        /// Nanoseconds from the boot to the edge's start. It orders edges, and tells them apart.
        started: u64,
    },
    /// The first on a connection comes with the listeners.
    Offer(Standing),
    Report(Report),
    /// The number is that of the query, if there was one.
    Counters(Option<u64>, Vec<(ObjectRef, EdgeCounters)>),
    Reply(u64, Reply),
    /// Those that have changed, by number. `None` is one that has ended.
    Sessions(Vec<(u64, Option<Arc<Session>>)>),
    /// UDP ports of the table for which it has no socket.
    Bind(Vec<SocketAddr>),
}

/// How fit an edge is for new connections. Of the fittest, the newest gets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    /// It accepts no more.
    Stopped,
    /// It has never had all its Secrets and certificates, because their store has not answered.
    Partial,
    Draining,
    Whole,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The number of the table.
    pub table: u64,
    pub faults: Vec<(ObjectRef, EdgeFault)>,
    pub hosts: BTreeMap<Arc<str>, HostReport>,
    /// The hosts from which an ACME server is about to fetch a challenge.
    pub challenged: Vec<String>,
}

impl ToAgent {
    /// Leaves out half of what matters least. Returns false if there is nothing to leave out.
    pub fn shrink(&mut self) -> bool {
        fn halve<T>(list: &mut Vec<T>) -> bool {
            list.drain(list.len() / 2..).count() > 0
        }
        match self {
            Self::Report(report) if !report.hosts.is_empty() => {
                let hosts = std::mem::take(&mut report.hosts);
                report.hosts = hosts.into_iter().skip(1).step_by(2).collect();
                true
            }
            Self::Report(report) => halve(&mut report.faults) || halve(&mut report.challenged),
            Self::Counters(_, counters) => halve(counters),
            Self::Reply(_, Reply::Explanation(explanation)) => halve(&mut explanation.steps),
            Self::Reply(_, Reply::Sessions(sessions)) => halve(sessions),
            Self::Sessions(changes) => halve(changes),
            Self::Hello { .. } | Self::Offer(_) | Self::Reply(..) | Self::Bind(_) => false,
        }
    }
}

impl Version {
    pub fn check(self, other: Self) -> Result<(), String> {
        match self.oldest <= other.newest && other.oldest <= self.newest {
            true => Ok(()),
            false => Err(
                "the agent and the edge are too many releases apart; run the same \
                          version of smartnat for both"
                    .into(),
            ),
        }
    }
}

/// Cuts a text to what a status has room for.
pub fn clip(text: &mut String) {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text.shrink_to_fit();
}

//! What a reconciliation finds of any object that has a pod.

use std::sync::Arc;

use smartnat_api::tailnet::status::NodeReport;

use super::pod::Pod;
use super::reason::Reason;
use super::server::ServerState;
use super::verdict::Verdict;
use crate::headscale::Node;
use crate::resource::{Resource, Spec};

/// All findings of one object, from which its status follows whenever its pod reports.
pub trait Describe {
    type Spec: Spec;

    /// For an object that was left as it is.
    fn untouched(object: &Resource<Self::Spec>, obstacle: Option<Verdict>) -> Self;

    fn standing(&self) -> &Standing;

    /// `pods` are the object's own.
    fn describe(
        &self,
        object: &Resource<Self::Spec>,
        pods: &[&Pod],
    ) -> <Self::Spec as Spec>::Status;
}

pub struct Standing {
    pub generation: i64,
    /// `None` if it should have no pod.
    pub deployment: Option<String>,
    /// Why it is not set up as its spec says.
    pub obstacle: Option<Verdict>,
    /// `None` while Headscale cannot be asked.
    pub nodes: Option<Arc<Vec<Node>>>,
    /// The id that the pod reported, if Headscale has no such node.
    removed_node: Option<String>,
}

impl Standing {
    pub fn new<S: Spec>(object: &Resource<S>, obstacle: Option<Verdict>) -> Self {
        Self {
            generation: object.generation,
            deployment: None,
            obstacle,
            nodes: None,
            removed_node: None,
        }
    }

    /// Compares the pod's report with what Headscale has.
    pub fn compare(&mut self, report: Option<&NodeReport>, server: Result<&ServerState, &Verdict>) {
        if let Ok(server) = server {
            let is_gone = |id: u64| !server.nodes.iter().any(|node| node.id == id);
            let reported = report.map(|it| it.node_id.clone());
            self.removed_node = reported.filter(|it| it.parse().is_ok_and(is_gone));
            self.nodes = Some(server.nodes.clone());
        }
    }

    /// Whether the report counts, and the condition Registered. A report counts only while its pod
    /// is there and ready.
    pub fn registration(&self, report: Option<&NodeReport>, pods: &[&Pod]) -> (bool, Verdict) {
        let is_alive = |report: &&NodeReport| {
            (pods.iter()).any(|it| it.name == report.name && it.trouble.is_none())
        };
        match report.filter(is_alive) {
            Some(report) => (true, self.registered(report)),
            None => (false, not_ready(report, pods.first().copied())),
        }
    }

    fn registered(&self, report: &NodeReport) -> Verdict {
        if !report.is_running() {
            let (state, health) = (&report.state, report.health.join("; "));
            let message = format!(
                "tailscaled is in state {state} ({health}); see its log in pod {}",
                report.name
            );
            return Verdict::no(Reason::NotLoggedIn, message);
        }
        match self.removed_node.as_ref() == Some(&report.node_id) {
            true => Verdict::no(
                Reason::NodeRemoved,
                "Headscale no longer has the node; the pod will be replaced",
            ),
            false => Verdict::yes(Reason::Registered, format!("as node {}", report.node_id)),
        }
    }
}

/// For a condition that only a registered pod can decide.
pub fn pending() -> Verdict {
    Verdict::unknown(Reason::Pending, "no registered pod serves this spec yet")
}

fn not_ready(report: Option<&NodeReport>, pod: Option<&Pod>) -> Verdict {
    let message = match pod {
        Some(Pod { name, trouble, .. }) => {
            // A pod that cannot forward fails its probe, and its report says why.
            let report = report.filter(|it| it.name == *name);
            let error = report.map(|it| &it.error).filter(|it| !it.is_empty());
            let why = error.or(trouble.as_ref());
            format!(
                "pod {name}: {}",
                why.map_or("it has not reported yet", String::as_str)
            )
        }
        None => {
            "it has no pod; if that lasts, see the Events of its Deployment's ReplicaSet".into()
        }
    };
    Verdict::no(Reason::PodNotReady, message)
}

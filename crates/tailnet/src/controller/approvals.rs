//! Approves the routes that the live policy's auto-approvers cover, and that are still waiting.

use std::sync::Arc;

use ipnet::IpNet;
use tracing::{info, warn};

use super::server::ServerState;
use crate::headscale::{Error, Node};
use crate::policy::Additions;

/// Headscale replaces a node's whole set of approved routes. So the nodes are read again just
/// before, and each keeps what it has.
pub async fn replay(server: &mut ServerState, approvers: &[&Additions]) {
    if (server.nodes.iter()).all(|node| waiting(node, approvers).is_empty()) {
        return;
    }
    if let Err(error) = approve(server, approvers).await {
        warn!("cannot approve routes, and will retry: {error}");
    }
}

async fn approve(server: &mut ServerState, approvers: &[&Additions]) -> Result<(), Error> {
    server.nodes = Arc::new(server.client.nodes().await?);
    let mut outcome = Ok(());
    for node in Arc::make_mut(&mut server.nodes) {
        let new = waiting(node, approvers);
        if new.is_empty() {
            continue;
        }
        let all = [&node.approved_routes[..], &new].concat();
        match server.client.approve_routes(node.id, &all).await {
            Ok(changed) => {
                info!(node = node.id, routes = ?new, "approved routes");
                node.approved_routes = changed.approved_routes;
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

fn waiting(node: &Node, approvers: &[&Additions]) -> Vec<IpNet> {
    let own = || {
        approvers
            .iter()
            .filter(|it| node.has_any_tag(&it.approvers))
    };
    let is_covered = |route: &IpNet| own().flat_map(|it| &it.routes).any(|it| it.contains(route));
    let unapproved = (node.available_routes.iter()).filter(|it| !node.approved_routes.contains(it));
    unapproved.copied().filter(is_covered).collect()
}

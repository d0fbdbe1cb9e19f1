//! A pod beside tailscaled.

use anyhow::Result;

use super::check::Check;
use crate::pod_view::PodView;

pub fn pod(check: &mut Check, pod: &PodView) -> Result<()> {
    let (node, remedy) = (&pod.node, format!("see the status of {}", pod.object));
    if !node.is_running() {
        check.fail(
            format!(
                "tailscaled is in state {} ({})",
                node.state,
                node.health.join("; ")
            ),
            "see the log of the container tailscaled",
        );
    }
    for port in pod.ports.iter().filter(|it| !it.problem.is_empty()) {
        check.fail(format!("{}: {}", port.name, port.problem), &remedy);
    }
    for problem in &pod.problems {
        check.fail(problem, &remedy);
    }
    check.otherwise_ok(format!("{} is node {}", pod.object, node.node_id));
    Ok(())
}

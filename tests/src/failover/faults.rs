//! What can happen to a node.

use super::FailoverLab;
use crate::Run;

impl FailoverLab {
    /// The switch stops forwarding for the node, which keeps its carrier and notices only silence.
    pub fn cut(&mut self, node: usize) {
        self.nodes[node].is_reachable = false;
        self.each_port(node, |port, _| format!("link set {port} nomaster"));
    }

    /// The node loses the carrier of every NIC.
    pub fn unplug(&mut self, node: usize) {
        self.nodes[node].is_reachable = false;
        self.each_port(node, |port, _| format!("link set {port} down"));
    }

    /// The node and the other nodes stop hearing each other. All still reach the router and the worker.
    pub fn partition(&mut self, node: usize) {
        self.nodes[node].is_reachable = false;
        self.switch.nft(&format!(
            r#"table bridge partition{node} {{
                chain forward {{
                    type filter hook forward priority 0
                    iifname "nat{0}-*" oifname "nat*" drop
                    iifname "nat*" oifname "nat{0}-*" drop
                }}
            }}"#,
            node + 1
        ));
    }

    /// Undoes [`cut`](Self::cut), [`unplug`](Self::unplug) and [`partition`](Self::partition).
    pub fn heal(&mut self, node: usize) {
        let table = format!("table bridge partition{node}");
        self.switch.nft(&format!("add {table}\ndelete {table}"));
        self.each_port(node, |port, bridge| {
            format!("link set {port} up master {bridge}")
        });
        self.nodes[node].is_reachable = true;
    }

    /// The node is gone without a last packet.
    pub fn power_off(&mut self, node: usize) {
        self.cut(node);
        self.nodes[node].agent.kill();
        self.each_port(node, |port, _| format!("link delete {port}"));
    }

    /// Brings back a node that has no power, with a new kernel state, no pins and its old state
    /// folder. Its agent does not run yet, and it has no link to a cluster.
    pub fn boot(&mut self, node: usize) {
        let netns = self.build_node(node);
        let node = &mut self.nodes[node];
        node.agent.boot_in(&netns);
        (node.netns, node.is_reachable) = (netns, true);
    }

    /// Boots a node that has no power, starts its agent, and waits until that is ready.
    #[track_caller]
    pub fn power_on(&mut self, node: usize) {
        self.boot(node);
        self.nodes[node].agent.restart();
    }

    #[track_caller]
    pub fn reboot(&mut self, node: usize) {
        self.power_off(node);
        self.power_on(node);
    }

    /// `smartnat drain`.
    #[track_caller]
    pub fn drain(&self, node: usize) -> String {
        self.nodes[node].agent.command("drain").run()
    }

    /// `smartnat undrain`.
    #[track_caller]
    pub fn undrain(&self, node: usize) -> String {
        self.nodes[node].agent.command("undrain").run()
    }

    fn each_port(&self, node: usize, line: impl Fn(&str, &str) -> String) {
        let lines = (self.layout.links().iter())
            .map(|&link| line(&self.layout.port(link, node), self.layout.bridge(link)));
        self.switch.ip(&lines.collect::<Vec<_>>().join("\n"));
    }
}

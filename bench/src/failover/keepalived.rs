//! The peer: keepalived moves a public and a source address, nftables translates, and conntrackd
//! copies the flows.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use smartnat_tests::{FailoverLab, Folder, Process, Segment, Traffic, V4, eventually};

const SOURCE: &str = "10.0.0.240";

pub struct Keepalived {
    /// For each node.
    vrrp: [Process; 2],
    _conntrackd: [Process; 2],
    files: Folder,
}

impl Keepalived {
    pub fn start(lab: &FailoverLab) -> Self {
        let files = Folder::scratch();
        for node in &lab.nodes {
            node.netns.nft(&ruleset());
            // A copied flow has no sequence numbers, and strict tracking would refuse its segments.
            (node.netns).sysctl("net.netfilter.nf_conntrack_tcp_be_liberal", "1");
        }
        Self {
            _conntrackd: [0, 1].map(|node| conntrackd(lab, &files, node)),
            vrrp: [0, 1].map(|node| keepalived(lab, &files, node)),
            files,
        }
    }

    /// Waits until one node is the master, and the other its backup.
    pub fn master(&self, lab: &FailoverLab) -> usize {
        eventually("keepalived has a master and a backup", || {
            let states = self.vrrp.each_ref().map(|it| last_state(&it.log()));
            let master = match states.each_ref().map(String::as_str) {
                ["MASTER", "BACKUP"] => 0,
                ["BACKUP", "MASTER"] => 1,
                _ => return Err(states),
            };
            let addresses = lab.nodes[master].netns.ip("address show");
            addresses.contains(SOURCE).then_some(master).ok_or(states)
        })
    }

    /// A master that is stopped hands its addresses over at once.
    pub fn stop(&mut self, node: usize) {
        self.vrrp[node].signal(Signal::SIGTERM);
        self.vrrp[node].wait();
    }

    pub fn resume(&mut self, lab: &FailoverLab, node: usize) {
        self.vrrp[node] = keepalived(lab, &self.files, node);
    }
}

fn last_state(log: &str) -> String {
    let (_, rest) = log.rsplit_once(" Entering ").unwrap_or_default();
    rest.split(' ').next().unwrap_or_default().to_owned()
}

fn ruleset() -> String {
    let (public, port, [first, second]) = (V4.public, Traffic::STREAM_PORT, V4.pods);
    format!(
        "table ip gateway {{
            chain prerouting {{
                type nat hook prerouting priority dstnat
                ip saddr {} ip daddr {public} meta l4proto {{ tcp, udp }} th dport {port} \
                    dnat to numgen random mod 2 map {{ 0 : {first}, 1 : {second} }}
            }}
            chain postrouting {{
                type nat hook postrouting priority srcnat
                oif int0 ct status dnat snat to {SOURCE}
            }}
        }}",
        V4.allowed_prefix
    )
}

fn keepalived(lab: &FailoverLab, files: &Folder, node: usize) -> Process {
    let file = |suffix: &str| -> PathBuf { files.join(format!("keepalived{node}.{suffix}")) };
    let settings = format!(
        "global_defs {{
            vrrp_version 3
        }}
        vrrp_instance gateway {{
            interface ext0
            virtual_router_id 1
            state BACKUP
            nopreempt
            priority {}
            advert_int 0.1
            virtual_ipaddress {{
                {}/24 dev ext0
                {SOURCE}/24 dev int0
            }}
        }}\n",
        // The higher a backup's priority, the sooner it takes over.
        254 - node,
        V4.public,
    );
    fs::write(file("conf"), settings).expect("write keepalived's settings");
    fs::write(file("log"), "").expect("empty keepalived's log");
    let mut command = lab.nodes[node].netns.command("keepalived");
    command.args(["--dont-fork", "--dont-respawn", "--vrrp"]);
    command.args(["--log-console", "--no-syslog"]);
    command.arg("--use-file").arg(file("conf"));
    command.arg("--pid").arg(file("pid"));
    command.arg("--vrrp_pid").arg(file("vrrp.pid"));
    Process::spawn(command, &file("log"))
}

/// It puts each flow straight into the standby's kernel, so that a takeover waits for no script.
fn conntrackd(lab: &FailoverLab, files: &Folder, node: usize) -> Process {
    let file = |suffix: &str| -> PathBuf { files.join(format!("conntrackd{node}.{suffix}")) };
    let [own, other] = [node, 1 - node].map(|it| lab.layout.node(Segment::Inside, V4, it));
    let settings = format!(
        "Sync {{
            Mode FTFW {{
                DisableExternalCache on
            }}
            UDP {{
                IPv4_address {own}
                IPv4_Destination_Address {other}
                Port 3780
                Interface int0
            }}
        }}
        General {{
            Systemd off
            LockFile {}
            UNIX {{
                Path {}
            }}
            Filter From Userspace {{
                Protocol Accept {{
                    TCP
                    UDP
                }}
                Address Ignore {{
                    IPv4_address {own}
                    IPv4_address {other}
                }}
            }}
        }}\n",
        file("lock").display(),
        file("socket").display(),
    );
    fs::write(file("conf"), settings).expect("write conntrackd's settings");
    let mut command = lab.nodes[node].netns.command("conntrackd");
    command.arg("-C").arg(file("conf"));
    let mut process = Process::spawn(command, &file("log"));
    process.wait_until("conntrackd listens", || fs::metadata(file("socket")));
    process
}

//! BIRD or FRR as a router that writes what it learns over BGP to its kernel, with ECMP.
//!
//! ```no_run
//! # use smartnat_tests::*;
//! let mut lab = FailoverLab::new(Layout::nodes(3).routed());
//! let peering = Peering::of(&lab, V4).bfd(100, 3).password("secret");
//! let router = Router::start(&mut lab, Daemon::Bird, &peering);
//! peering.configure(&lab, &FailoverLab::pool("BGP"), &Traffic::apps());
//! lab.start_from_files();
//! router.wait_for(&[0, 1, 2]);
//! ```

mod monitor;
mod peering;

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use serde_json::Value;

pub use self::monitor::RouteMonitor;
pub use self::peering::Peering;
use crate::{FAMILIES, FailoverLab, Folder, Layout, Netns, Process, Segment, eventually_eq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    Bird,
    Frr,
}

/// Dropping it kills the daemons, which leaves their routes.
pub struct Router {
    process: Process,
    netns: Netns,
    layout: Layout,
    files: Folder,
}

impl Router {
    /// Runs in the lab's router, and gives the agents the peering's password.
    #[track_caller]
    pub fn start(lab: &mut FailoverLab, daemon: Daemon, peering: &Peering) -> Self {
        let config = match daemon {
            Daemon::Bird => peering.bird(),
            Daemon::Frr => peering.frr(),
        };
        let router = Self::with_config(lab, daemon, &config);
        if let Some(password) = &peering.password {
            router.give_agents_password(password);
        }
        router
    }

    /// Returns once it listens.
    #[track_caller]
    pub fn with_config(lab: &mut FailoverLab, daemon: Daemon, config: &str) -> Self {
        let (files, netns) = (Folder::scratch(), lab.router.clone());
        for node in &mut lab.nodes {
            node.agent.set_flag("--bgp-secrets-dir", &*files);
        }
        fs::write(files.join("router.conf"), config).expect("write the configuration");
        let (program, arguments): (_, &[_]) = match daemon {
            Daemon::Bird => ("bird", &["-f", "-c", "router.conf", "-s", "bird.ctl"]),
            // The daemons end with the first process of their PID namespace.
            Daemon::Frr => (
                "unshare",
                &[
                    "--mount",
                    "--pid",
                    "--kill-child",
                    "sh",
                    "-ec",
                    include_str!("frr.sh"),
                ],
            ),
        };
        let mut command = netns.command(program);
        command.args(arguments).current_dir(&*files);
        let mut process = Process::spawn(command, &files.join("router.log"));
        process.wait_until("the router listens", || {
            let sockets = netns.run("ss -Hltn sport = :179");
            if sockets.is_empty() { Err(()) } else { Ok(()) }
        });
        Self {
            process,
            netns,
            layout: lab.layout,
            files,
        }
    }

    /// Writes the file that the agents read when they next connect.
    pub fn give_agents_password(&self, password: &str) {
        let folder = self.files.join(Peering::NAME);
        fs::create_dir_all(&folder).expect("create the Secret's folder");
        fs::write(folder.join("new"), format!("{password}\n")).expect("write the password");
        fs::rename(folder.join("new"), folder.join("password")).expect("replace the password");
    }

    /// The nodes that its kernel sends an address's packets to.
    #[track_caller]
    pub fn nodes(&self, address: IpAddr) -> Vec<usize> {
        let family = FAMILIES[usize::from(address.is_ipv6())];
        let version = if address.is_ipv6() { 6 } else { 4 };
        let listed = (self.netns).run(&format!("ip -{version} -json route show exact {address}"));
        let routes: Vec<Value> = serde_json::from_str(&listed).expect("a list of routes");
        let hops = routes.iter().flat_map(|route| {
            let several = route["nexthops"].as_array().into_iter().flatten();
            several
                .chain([route])
                .filter_map(|hop| hop["gateway"].as_str())
        });
        let node = |gateway: &str| {
            (0..self.layout.nodes)
                .find(|&it| self.layout.node(Segment::Outside, family, it).to_string() == gateway)
                .unwrap_or_else(|| panic!("the next hop of {address} is {gateway}"))
        };
        hops.map(node)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Waits until the public address of each family goes to exactly these nodes.
    #[track_caller]
    pub fn wait_for(&self, nodes: &[usize]) {
        eventually_eq("the next hops of both families", [nodes; 2], || {
            FAMILIES.map(|family| self.nodes(family.public))
        });
    }

    /// Records every change of its kernel's routes from now on.
    pub fn monitor(&self) -> RouteMonitor {
        RouteMonitor::start(&self.netns)
    }

    pub fn log(&self) -> String {
        self.process.log()
    }
}

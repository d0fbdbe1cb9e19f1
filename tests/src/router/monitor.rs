//! Records the changes of a kernel's routes.

use crate::{Folder, Netns, Process};

/// A route that shows how far the monitor has printed.
const MARKER: &str = "192.0.2.255";

pub struct RouteMonitor {
    process: Process,
    netns: Netns,
    markers: u32,
    lines_seen: usize,
    _files: Folder,
}

impl RouteMonitor {
    pub(super) fn start(netns: &Netns) -> Self {
        let (files, mut command) = (Folder::scratch(), netns.command("ip"));
        command.args(["-oneline", "monitor", "route"]);
        let mut monitor = Self {
            process: Process::spawn(command, &files.join("routes.log")),
            netns: netns.clone(),
            markers: 0,
            lines_seen: 0,
            _files: files,
        };
        monitor.changes();
        monitor
    }

    /// What `ip monitor` has printed since the last call.
    #[track_caller]
    pub fn changes(&mut self) -> Vec<String> {
        self.markers += 1;
        let route = format!("blackhole {MARKER} table {}", 1000 + self.markers);
        let log = crate::eventually("the monitor has caught up", || {
            self.netns
                .ip(&format!("route add {route}\nroute delete {route}"));
            Some(self.process.log())
                .filter(|log| log.contains(&route))
                .ok_or(())
        });
        let whole = log.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        let lines: Vec<_> = whole.skip(self.lines_seen).collect();
        self.lines_seen += lines.len();
        let changes = lines.into_iter().filter(|line| !line.contains(MARKER));
        changes.map(|line| line.trim().to_owned()).collect()
    }
}

//! Network namespaces with no name, which end with their last user.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::resume_unwind;
use std::process::{self, Command};
use std::sync::Arc;
use std::thread;

use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns, unshare};

use crate::{Folder, Run, eventually, sys};

/// A new namespace copies some settings from the host's, and tests must not depend on those.
const BASELINE: [(&str, &str); 5] = [
    ("net/ipv4/ip_forward", "0"),
    ("net/ipv4/conf/all/rp_filter", "0"),
    ("net/ipv4/conf/default/rp_filter", "0"),
    ("net/ipv6/conf/default/accept_dad", "0"),
    // On Linux 6.1 a real packet can interrupt `BPF_PROG_TEST_RUN` and overwrite its scratch memory.
    ("net/ipv6/conf/default/router_solicitations", "0"),
];

/// Clones are handles to the same namespace.
#[derive(Clone)]
pub struct Netns(Arc<OwnedFd>);

impl Netns {
    /// A namespace with only loopback, which is up.
    #[expect(clippy::new_without_default, reason = "it needs root and can panic")]
    pub fn new() -> Self {
        let file = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap_or_else(|error| {
                panic!("cannot make a network namespace: {error}; the lab needs root, so run `cargo xtask test`")
            });
            File::open("/proc/thread-self/ns/net").expect("open the new namespace")
        });
        let netns = Self(Arc::new(file.into()));
        for (key, value) in BASELINE {
            netns.sysctl(key, value);
        }
        netns.ip("link set lo up");
        netns
    }

    /// One that something else made, such as a pod's.
    pub(crate) fn open(path: &std::path::Path) -> std::io::Result<Self> {
        Ok(Self(Arc::new(File::open(path)?.into())))
    }

    /// Whether another handle to it exists, such as an agent's.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Runs `work` inside. Sockets that it opens stay inside, whichever thread uses them.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            setns(&*self.0, CloneFlags::CLONE_NEWNET).expect("enter the namespace");
            work()
        })
    }

    /// A command that runs inside, and dies with the thread that spawns it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        sys::confine(&mut command, self.0.clone());
        // No proxy can be reached from here.
        command.env("NO_PROXY", "*").env("no_proxy", "*");
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command
    }

    /// Runs a command line that is split at spaces, and returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        self.command(words.next().expect("a program"))
            .args(words)
            .run()
    }

    /// Runs one `ip` command for each line. An IPv6 address that a line adds is never tentative.
    #[track_caller]
    pub fn ip(&self, lines: &str) -> String {
        self.command("ip")
            .args(["-batch", "-"])
            .input(&lines.lines().map(without_dad).collect::<String>())
            .run()
    }

    /// Loads an nftables ruleset.
    #[track_caller]
    pub fn nft(&self, ruleset: &str) {
        self.command("nft").args(["-f", "-"]).input(ruleset).run();
    }

    /// Sets `net.ipv4.ip_forward`, or `net/ipv4/conf/eth0.5/rp_filter` where a name has a dot.
    pub fn sysctl(&self, key: &str, value: &str) {
        let path = if key.contains('/') {
            key.to_owned()
        } else {
            key.replace('.', "/")
        };
        assert!(
            path.starts_with("net/"),
            "{key} would change the whole machine"
        );
        self.enter(|| fs::write(format!("/proc/sys/{path}"), value))
            .unwrap_or_else(|error| panic!("cannot set {key} to {value}: {error}"));
    }

    /// Forwards both families.
    pub fn forward(&self) {
        self.sysctl("net.ipv4.ip_forward", "1");
        self.sysctl("net.ipv6.conf.all.forwarding", "1");
    }

    /// Joins `name` here to `peer_name` in `peer`, and returns when the link carries traffic.
    pub fn veth(&self, name: &str, peer: &Netns, peer_name: &str) {
        let there = peer.path();
        self.ip(&format!(
            "link add {name} up type veth peer name {peer_name} netns {there}"
        ));
        peer.ip(&format!("link set {peer_name} up"));
        self.wait_for_link(name);
        peer.wait_for_link(peer_name);
    }

    /// IPv6 starts on a device a moment after its carrier does, and until then loses packets.
    pub fn wait_for_link(&self, device: &str) {
        eventually(&format!("{device} is up"), || {
            let shown = self.ip(&format!("address show dev {device}"));
            let ready = shown.contains("inet6 fe80:") && !shown.contains("tentative");
            if ready { Ok(()) } else { Err(shown) }
        });
    }

    pub fn add_address(&self, device: &str, address: IpAddr, prefix_length: u8) {
        self.ip(&format!(
            "address add {address}/{prefix_length} dev {device}"
        ));
    }

    /// Prepares the far end of a veth whose other end runs XDP. Redirected frames arrive only
    /// with GRO on, and XDP cannot tell that a checksum was left for a NIC to finish.
    pub fn face_xdp(&self, device: &str) {
        self.run(&format!("ethtool -K {device} gro on tx off"));
    }

    pub fn ifindex(&self, device: &str) -> u32 {
        self.enter(|| if_nametoindex(device))
            .unwrap_or_else(|error| panic!("no device {device}: {error}"))
    }

    pub fn mac(&self, device: &str) -> [u8; 6] {
        let shown = self.ip(&format!("link show dev {device}"));
        let (_, text) = shown.split_once("link/ether ").expect("an Ethernet device");
        std::array::from_fn(|i| u8::from_str_radix(&text[3 * i..][..2], 16).expect("a MAC address"))
    }

    /// A sysfs that shows this namespace's devices; `/sys` shows the host's.
    pub fn sysfs(&self) -> Folder {
        self.enter(|| Folder::mount("sysfs"))
    }

    /// Names this namespace to `ip ... netns` and `nsenter --net`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

/// Without `nodad`, nothing can send from a new IPv6 address until a kernel worker has run. That
/// holds also on loopback, and where duplicate address detection (DAD) is off.
fn without_dad(line: &str) -> String {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["address", "add" | "replace", address, ..] if address.contains(':') => {
            format!("{line} nodad\n")
        }
        _ => format!("{line}\n"),
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

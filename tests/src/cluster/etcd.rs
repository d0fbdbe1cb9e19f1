//! Starts etcd, and saves and restores its keys through its JSON gateway.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Folder, Netns, Process, http};

/// In the cluster's network namespace.
pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2379);
/// The API server keeps renewing these.
const OWN_LEASES: [&str; 2] = ["/registry/masterleases/", "/registry/leases/kube-system/"];
/// etcd's default `--max-txn-ops`.
const MAX_OPERATIONS: usize = 128;

/// Every object of the API server, by its key. The values stay in base64.
pub struct Snapshot(BTreeMap<String, String>);

pub fn start(netns: &Netns, files: &Folder) -> Process {
    let url = format!("http://{ADDRESS}");
    let mut command = netns.command("etcd");
    command.arg("--data-dir").arg(files.join("etcd"));
    command.args(["--listen-client-urls", &url]);
    command.args(["--advertise-client-urls", &url]);
    command.args(["--listen-peer-urls", "http://127.0.0.1:2380"]);
    // A lone member still waits out one election timeout before it serves.
    command.args(["--heartbeat-interval", "20", "--election-timeout", "100"]);
    let mut etcd = Process::spawn(command, &files.join("etcd.log"));
    etcd.wait_until("etcd listens", || {
        netns.enter(|| TcpStream::connect(ADDRESS))
    });
    etcd
}

impl Snapshot {
    pub fn take(netns: &Netns) -> Self {
        // `0` follows `/`, so this is every key under the prefix.
        let range = json!({"key": encode("/registry/"), "range_end": encode("/registry0")});
        let answer = call(netns, "range", &range);
        let pairs = answer["kvs"].as_array().expect("etcd has keys").iter();
        let pairs = pairs.map(|pair| {
            let [key, value] = ["key", "value"].map(|it| pair[it].as_str().unwrap_or_default());
            let key = BASE64_STANDARD.decode(key).expect("a key is in base64");
            let key = String::from_utf8(key).expect("a key is text");
            (key, value.to_owned())
        });
        let is_own_lease = |key: &str| OWN_LEASES.iter().any(|it| key.starts_with(it));
        Self(pairs.filter(|(key, _)| !is_own_lease(key)).collect())
    }

    /// The keys that only one of the two has, or that have different values.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let changed = (self.0.keys()).filter(|&key| self.0.get(key) != other.0.get(key));
        changed.chain(other.0.keys().filter(|&key| !self.0.contains_key(key)))
    }

    /// Undoes every change since this snapshot, and returns the keys that it had to write. The API
    /// server's caches follow, since they watch etcd.
    pub fn restore(&self, netns: &Netns) -> Vec<String> {
        let keys: Vec<_> = self.differences(&Self::take(netns)).cloned().collect();
        for batch in keys.chunks(MAX_OPERATIONS) {
            let operations = batch.iter().map(|key| match self.0.get(key) {
                Some(value) => json!({"request_put": {"key": encode(key), "value": value}}),
                None => json!({"request_delete_range": {"key": encode(key)}}),
            });
            call(
                netns,
                "txn",
                &json!({"success": Value::from_iter(operations)}),
            );
        }
        keys
    }
}

fn encode(key: &str) -> String {
    BASE64_STANDARD.encode(key)
}

fn call(netns: &Netns, method: &str, request: &Value) -> Value {
    let path = format!("/v3/kv/{method}");
    match http::call(netns, ADDRESS, "POST", &path, &request.to_string()) {
        Ok((200, body)) => serde_json::from_str(&body).expect("etcd's JSON"),
        other => panic!("etcd refused {path}: {other:?}"),
    }
}

//! Real servers: nginx, etcd for gRPC, and pebble for ACME.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::ca::Ca;
use super::visitor::Visitor;
use crate::{Folder, Netns, Process};

pub struct Nginx {
    pub process: Process,
    _files: Folder,
}

/// etcd, as a gRPC server without TLS.
pub struct Grpc {
    _process: Process,
    files: Folder,
}

/// It checks HTTP-01 challenges on port 80, and looks names up at the given resolver.
pub struct Pebble {
    /// For `--acme-directory`. Its own certificate is from the CA that it was started with.
    pub directory: String,
    pub process: Process,
    visitor: Visitor,
    address: IpAddr,
    _files: Folder,
}

impl Nginx {
    /// One process with this inside its `http` block. Returns when it listens on `port`.
    pub fn start(netns: &Netns, port: u16, http: &str) -> Self {
        let files = Folder::scratch();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;\n\
             events {{ worker_connections 16384; }}\n\
             http {{ access_log off; {temporary}\n{http}\n}}\n"
        );
        fs::write(files.join("nginx.conf"), config).expect("write the configuration");
        let mut nginx = netns.command("nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
        nginx.arg(&*files);
        Self {
            process: listening(nginx, &files, netns, (Ipv4Addr::LOCALHOST, port).into()),
            _files: files,
        }
    }
}

/// The few calls that the tests make. etcd offers no reflection.
const ETCD_API: &str = r#"syntax = "proto3";
package etcdserverpb;
service KV {
  rpc Put(Pair) returns (Nothing);
  rpc Range(Key) returns (Found);
}
service Watch { rpc Watch(stream Subscribe) returns (stream Changes); }
message Nothing {}
message Key { bytes key = 1; }
message Pair { bytes key = 1; bytes value = 2; }
message Stored { bytes key = 1; bytes value = 5; }
message Found { repeated Stored kvs = 2; }
message Subscribe { Key create = 1; }
message Change { Stored kv = 2; }
message Changes { bool created = 3; repeated Change events = 11; }
"#;

impl Grpc {
    pub fn start(netns: &Netns, port: u16) -> Self {
        let files = Folder::scratch();
        fs::write(files.join("etcd.proto"), ETCD_API).expect("write the API");
        let url = format!("http://0.0.0.0:{port}");
        let mut etcd = netns.command("etcd");
        etcd.arg("--data-dir").arg(files.join("etcd"));
        etcd.args(["--listen-client-urls", &url]);
        etcd.args(["--advertise-client-urls", &url]);
        etcd.args(["--listen-peer-urls", "http://127.0.0.1:2380"]);
        etcd.args(["--heartbeat-interval", "20", "--election-timeout", "100"]);
        Self {
            _process: listening(etcd, &files, netns, (Ipv4Addr::LOCALHOST, port).into()),
            files,
        }
    }

    /// It describes `etcdserverpb.KV/Put`, `etcdserverpb.KV/Range` and `etcdserverpb.Watch/Watch`.
    pub fn proto(&self) -> PathBuf {
        self.files.join("etcd.proto")
    }
}

impl Pebble {
    const PORT: u16 = 14000;
    const MANAGEMENT: u16 = 15000;

    /// `address` is an IPv4 address of `netns`.
    pub fn start(netns: &Netns, address: IpAddr, ca: &Ca, resolver: SocketAddr) -> Self {
        Self::start_with(netns, address, ca, resolver, |_| ())
    }

    /// `edit` may change the settings, such as `certificateValidityPeriod` in seconds.
    pub fn start_with(
        netns: &Netns,
        address: IpAddr,
        ca: &Ca,
        resolver: SocketAddr,
        edit: impl FnOnce(&mut serde_json::Value),
    ) -> Self {
        let files = Folder::scratch();
        let [certificate, key] = ca.issue(&[&address.to_string()]).write(&files, "pebble");
        let listen = SocketAddr::new(address, Self::PORT);
        let mut settings = json!({
            "listenAddress": listen,
            "managementListenAddress": SocketAddr::new(address, Self::MANAGEMENT),
            "certificate": certificate,
            "privateKey": key,
            "httpPort": 80,
            "tlsPort": 443,
        });
        edit(&mut settings);
        let config = files.join("pebble.json");
        fs::write(&config, json!({"pebble": settings}).to_string()).expect("write the settings");
        let mut pebble = netns.command("pebble");
        pebble.arg("-config").arg(config);
        pebble.arg("-dnsserver").arg(resolver.to_string());
        // Otherwise it sleeps, rejects nonces and reuses authorisations, each at random.
        pebble.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        Self {
            directory: format!("https://{listen}/dir"),
            process: listening(pebble, &files, netns, listen),
            visitor: Visitor::new(netns, address, address).trusting(&ca.pem()),
            address,
            _files: files,
        }
    }

    /// The root of the certificates that it issues, in PEM.
    pub fn root(&self) -> String {
        let url = format!("https://{}:{}/roots/0", self.address, Self::MANAGEMENT);
        crate::eventually("pebble shows its root", || self.visitor.try_send(&url)).text()
    }

    pub fn orders(&self) -> usize {
        self.process.log().matches("Added order").count()
    }
}

fn listening(command: Command, files: &Folder, netns: &Netns, address: SocketAddr) -> Process {
    let what = format!("{} listens", command.get_program().display());
    let mut process = Process::spawn(command, &files.join("server.log"));
    process.wait_until(&what, || netns.enter(|| TcpStream::connect(address)));
    process
}

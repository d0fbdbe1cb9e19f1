//! Real clients. Each runs in the client's namespace and connects to the public IPv4 address.

use std::process::Command;

use super::lab::EdgeLab;
use super::message::Url;
use super::servers::Grpc;
use crate::V4;

/// What h2load reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub succeeded: u64,
    /// With those that got no reply, or one of 4xx or 5xx.
    pub failed: u64,
    /// From 2xx to 5xx.
    pub classes: [u64; 4],
    /// Of the bodies.
    pub bytes: u64,
}

impl EdgeLab {
    /// From the allowed address, trusting the lab's CA. It still needs a URL.
    pub fn curl(&self) -> Command {
        let mut curl = self.net.client.command("curl");
        curl.args(["--disable", "--silent", "--show-error", "--max-time", "60"]);
        curl.args(["--interface", &V4.allowed.to_string()]);
        curl.args(["--connect-to", &format!("::{}:", V4.public)]);
        curl.arg("--cacert").arg(self.ca.file());
        curl
    }

    /// From the router's address. Give what it prints to [`Load::parse`].
    pub fn h2load(&self, url: &str) -> Command {
        let mut h2load = self.net.client.command("h2load");
        let port = Url::parse(url).port;
        h2load.arg(format!("--connect-to={}:{port}", V4.public));
        h2load.args(["--connection-inactivity-timeout=60", url]);
        h2load
    }

    /// From the router's address. It reads the requests, in JSON, from its standard input.
    pub fn grpcurl(&self, server: &Grpc, url: &str, method: &str) -> Command {
        let (url, proto) = (Url::parse(url), server.proto());
        let mut grpcurl = self.net.client.command("grpcurl");
        grpcurl.arg("-import-path").args(proto.parent());
        grpcurl.arg("-proto").args(proto.file_name());
        match url.is_tls {
            true => grpcurl.arg("-cacert").arg(self.ca.file()),
            false => grpcurl.arg("-plaintext"),
        };
        grpcurl.args(["-authority", url.host, "-max-time", "60", "-d", "@"]);
        grpcurl.args([&format!("{}:{}", V4.public, url.port), method]);
        grpcurl
    }
}

impl Load {
    #[track_caller]
    pub fn parse(report: &str) -> Self {
        let words: Vec<_> = report.split_whitespace().collect();
        let before = |label: &str| {
            let mut pairs = words.windows(2);
            let number = pairs.find_map(|pair| {
                let number = pair[0].trim_matches(['(', ')']).parse().ok()?;
                (pair[1].trim_end_matches(',') == label).then_some(number)
            });
            number.unwrap_or_else(|| panic!("h2load reports no {label}:\n{report}"))
        };
        Self {
            succeeded: before("succeeded"),
            failed: before("failed"),
            classes: ["2xx", "3xx", "4xx", "5xx"].map(before),
            bytes: before("data"),
        }
    }
}

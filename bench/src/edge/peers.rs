//! The other proxies, each set up to be fast at the edge's job: it routes by host, replaces the
//! forwarded headers, and keeps its connections to the pod.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use smartnat_tests::edge::Identity;
use smartnat_tests::{Netns, V4, to_yaml};

use super::{HOST, POD_PORT, Work};

const POD: SocketAddr = SocketAddr::new(V4.pods[0], POD_PORT);
/// OpenSSL would send two session tickets, where the edge and Traefik send one.
const OPENSSL: &str = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nNumTickets = 1\n";

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Nginx,
    Haproxy,
    Traefik,
}

impl Peer {
    pub const ALL: [Self; 3] = [Self::Nginx, Self::Haproxy, Self::Traefik];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Traefik => "Traefik",
        }
    }

    /// Each is one process with one working thread.
    pub fn command(
        self,
        node: &Netns,
        files: &Path,
        identity: &Identity,
        work: Work,
    ) -> Result<Command> {
        identity.write(files, "tls");
        let mut command = node.command(self.name().to_lowercase());
        fs::write(files.join("openssl.cnf"), OPENSSL)?;
        command
            .current_dir(files)
            .env("OPENSSL_CONF", files.join("openssl.cnf"));
        match self {
            Self::Nginx => {
                fs::write(files.join("nginx.conf"), nginx(work))?;
                command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
                command.arg(files);
            }
            Self::Haproxy => {
                let both = identity.certificate.clone() + &identity.key;
                fs::write(files.join("tls.pem"), both)?;
                fs::write(files.join("haproxy.cfg"), haproxy(work))?;
                command.args(["-db", "-f", "haproxy.cfg"]);
            }
            Self::Traefik => {
                fs::write(files.join("routes.yaml"), traefik_routes())?;
                command.envs([("GOMAXPROCS", "1"), ("GOGC", "800")]).args([
                    "--global.checkNewVersion=false",
                    "--global.sendAnonymousUsage=false",
                    "--entryPoints.plain.address=:80",
                    "--entryPoints.secure.address=:443",
                    "--providers.file.filename=routes.yaml",
                    "--serversTransport.maxIdleConnsPerHost=512",
                    "--experimental.fastProxy=true",
                ]);
            }
        }
        Ok(command)
    }
}

fn nginx(work: Work) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .join(" ");
    let buffers = match work {
        Work::Bulk => {
            "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k; ssl_buffer_size 64k;"
        }
        _ => "",
    };
    format!(
        "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
         events {{ worker_connections 4096; }}
         http {{
           access_log off; {temporary} {buffers}
           keepalive_requests 1000000000;
           upstream pod {{
             server {POD};
             keepalive 512; keepalive_requests 1000000000; keepalive_timeout 600s;
           }}
           server {{
             listen 80 backlog=4096; listen 443 ssl http2 backlog=4096;
             server_name {HOST};
             ssl_certificate tls.crt; ssl_certificate_key tls.key; ssl_protocols TLSv1.2 TLSv1.3;
             location / {{
               proxy_pass http://pod;
               proxy_http_version 1.1;
               proxy_set_header Connection '';
               proxy_set_header Host $host;
               proxy_set_header X-Forwarded-For $remote_addr;
               proxy_set_header X-Forwarded-Host $host;
               proxy_set_header X-Forwarded-Proto $scheme;
               proxy_set_header X-Forwarded-Port $server_port;
               proxy_set_header X-Real-IP $remote_addr;
             }}
           }}
         }}"
    )
}

fn haproxy(work: Work) -> String {
    let buffer = if work == Work::Bulk { 262_144 } else { 16_384 };
    let frontend = |scheme: &str, port: u16, tls: &str| {
        format!(
            "frontend {scheme}
               bind :{port} {tls}
               http-request set-header X-Forwarded-For %[src]
               http-request set-header X-Forwarded-Host %[req.hdr(host)]
               http-request set-header X-Forwarded-Proto {scheme}
               http-request set-header X-Forwarded-Port {port}
               http-request set-header X-Real-IP %[src]
               use_backend pod if {{ req.hdr(host) -i {HOST} }}"
        )
    };
    let plain = frontend("http", 80, "");
    let secure = frontend("https", 443, "ssl crt tls.pem alpn h2,http/1.1");
    format!(
        "global
           nbthread 1
           maxconn 4096
           tune.bufsize {buffer}
         defaults
           mode http
           timeout connect 5s
           timeout client 60s
           timeout server 60s
         {plain}
         {secure}
         backend pod
           http-reuse always
           server pod {POD} pool-purge-delay 600s\n"
    )
}

fn traefik_routes() -> String {
    let rule = format!("Host(`{HOST}`)");
    to_yaml(&[json!({
        "http": {
            "routers": {
                "plain": {"rule": rule, "service": "pod", "entryPoints": ["plain"]},
                "secure": {"rule": rule, "service": "pod", "entryPoints": ["secure"], "tls": {}},
            },
            "services": {"pod": {"loadBalancer": {"servers": [{"url": format!("http://{POD}")}]}}},
        },
        "tls": {"certificates": [{"certFile": "tls.crt", "keyFile": "tls.key"}]},
    })])
}

//! The servers and clients that the edge is tested with, and the proxies that it is measured against.

use std::env::consts::ARCH;

use anyhow::{Context, Result};

use super::{download, packages, routers};
use crate::shell::{cache, say, which};

const GRPCURL: &str = "1.9.3";
const TRAEFIK: &str = "3.7.1";
/// Each package with its program. Installing nginx would start its service.
const UNPACKED: [(&str, &str); 5] = [
    ("nginx", "nginx"),
    ("nghttp2-client", "h2load"),
    ("pebble", "pebble"),
    ("tinyproxy-bin", "tinyproxy"),
    ("dnsmasq-base", "dnsmasq"),
];

pub fn ensure() -> Result<()> {
    packages::ensure(&[("curl", &["curl"]), ("dig", &["bind9-dnsutils"])])?;
    for (package, program) in UNPACKED {
        if which(program).is_none() {
            packages::install_libraries(package)
                .and_then(|()| packages::unpack(&[package], &[program], &cache().join("web/bin")))
                .with_context(|| format!("put {program} on PATH"))?;
        }
    }
    Ok(())
}

pub fn ensure_grpcurl() -> Result<()> {
    let release = format!("https://github.com/fullstorydev/grpcurl/releases/download/v{GRPCURL}");
    let arch = if ARCH == "x86_64" { ARCH } else { "arm64" };
    provide(
        "grpcurl",
        GRPCURL,
        &format!("{release}/grpcurl_{GRPCURL}_linux_{arch}.tar.gz"),
        &format!("{release}/grpcurl_{GRPCURL}_checksums.txt"),
    )
}

pub fn ensure_peers() -> Result<()> {
    ensure()?;
    routers::ensure_haproxy()?;
    let release = format!("https://github.com/traefik/traefik/releases/download/v{TRAEFIK}");
    let arch = download::go_arch()?;
    provide(
        "traefik",
        TRAEFIK,
        &format!("{release}/traefik_v{TRAEFIK}_linux_{arch}.tar.gz"),
        &format!("{release}/traefik_v{TRAEFIK}_checksums.txt"),
    )
}

fn provide(program: &str, version: &str, archive: &str, checksums: &str) -> Result<()> {
    if which(program).is_some() {
        return Ok(());
    }
    let prefix = cache().join(program);
    if let Err(error) = download::conda(&prefix, &[&format!("{program}={version}")]) {
        say(format!("{error:#}; using the makers' release"));
        download::from_archive(archive, checksums, program, &prefix.join("bin"))
            .with_context(|| format!("put {program} on PATH"))?;
    }
    Ok(())
}

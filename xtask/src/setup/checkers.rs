//! The conformance suites that the long tests run against the edge.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};

use super::{download, packages};
use crate::shell::{Run, cache, cargo, command, say, staging, which};

const AUTOBAHN: &str = "25.10.1";
const HTTPWG: &str = "0.2.5";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checker {
    Autobahn,
    Httpwg,
    Testssl,
}

impl Checker {
    pub fn ensure(self) -> Result<()> {
        let (program, install): (_, fn() -> Result<()>) = match self {
            Self::Autobahn => ("wstest", autobahn),
            Self::Httpwg => ("httpwg", httpwg),
            Self::Testssl => ("testssl", testssl),
        };
        if which(program).is_some() {
            return Ok(());
        }
        install().with_context(|| format!("put {program} on PATH"))
    }
}

/// It runs only on Python 2, which must stay off the search path.
fn autobahn() -> Result<()> {
    let prefix = cache().join("autobahn");
    download::conda(&prefix, &["python=2.7", "pip"])?;
    let pip = |packages: &[&str]| {
        let mut pip = command(prefix.join("bin/python"));
        pip.args(["-m", "pip", "install", "--quiet"]);
        pip.args(packages).run()
    };
    // Twisted's build would fetch releases of these that need Python 3.
    pip(&["incremental==16.10.1", "typing"])?;
    pip(&[&format!("autobahntestsuite=={AUTOBAHN}")])?;
    script("wstest", r#"exec "$cache/autobahn/bin/wstest" "$@""#)
}

fn httpwg() -> Result<()> {
    let root = cache().join("web");
    say(format!("building httpwg into {}", root.display()));
    let mut install = cargo("install --quiet --debug --locked --force httpwg-cli --version");
    install.arg(HTTPWG).arg("--root").arg(root).run()
}

fn testssl() -> Result<()> {
    packages::ensure(&[
        ("openssl", &["openssl"]),
        ("hexdump", &["bsdextrautils"]),
        ("ps", &["procps"]),
        ("dig", &["bind9-dnsutils"]),
    ])?;
    let (tree, staging) = (cache().join("testssl"), staging()?);
    let fresh = packages::extract(&["testssl.sh"], staging.path(), &tree)?;
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    fs::rename(fresh, &tree)?;
    let lines = r#"export TESTSSL_INSTALL_DIR="$cache/testssl/etc/testssl"
exec "$cache/testssl/usr/bin/testssl" "$@""#;
    script("testssl", lines)
}

fn script(program: &str, line: &str) -> Result<()> {
    let bin = cache().join("web/bin");
    fs::create_dir_all(&bin)?;
    let path = bin.join(program);
    let text = format!("#!/bin/sh\ncache=\"${{0%/*}}/../..\"\n{line}\n");
    fs::write(&path, text)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

//! What `cargo xtask dist` makes, installed as the manual says.

use std::path::Path;
use std::process::Command;

use smartnat_packaging::Release;
use smartnat_tests::{Folder, Lab, Mode, Run, binary};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const DEB: &str = r#"
    # Another distribution's dpkg knows no libc6.
    dpkg --status libc6 >/dev/null || force=--force-depends
    dpkg --install ${force:-} "$PACKAGE"
    test "$(command -v smartnat)" = /usr/bin/smartnat
    smartnat demo
    cp /usr/share/doc/smartnat/examples/mapping.yaml /etc/smartnat/manifests
    cp /usr/share/doc/smartnat/examples/backends.yaml /etc/smartnat/manifests
    run_units /usr/lib/systemd/system
    getent passwd smartnat-connect
    ls /usr/lib/systemd/system/smartnat-connect.service /etc/smartnat/connect.env /etc/smartnat/connect

    echo SMARTNAT_MAX_FLOWS=4096 >>/etc/smartnat/smartnat.env
    dpkg --install ${force:-} "$PACKAGE"
    grep MAX_FLOWS=4096 /etc/smartnat/smartnat.env
    test -d /sys/fs/bpf/smartnat

    dpkg --remove smartnat
    test ! -e /sys/fs/bpf/smartnat
    test ! -e /usr/bin/smartnat
    test -e /etc/smartnat/manifests/mapping.yaml
"#;

const TARBALL: &str = r#"
    cd /run
    tar -xf "$PACKAGE"
    cd smartnat-*-linux-*/
    ./smartnat demo
    test -e charts/smartnat/files/rbac.yaml
    install smartnat /usr/local/bin
    install -D -m 644 smartnat.env /etc/smartnat/smartnat.env
    install -D -m 644 smartnat.service /etc/systemd/system/smartnat.service
    install -d /etc/smartnat/manifests
    cp examples/mapping.yaml examples/backends.yaml /etc/smartnat/manifests
    # This machine may have the package.
    getent passwd smartnat-edge ||
        useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin smartnat-edge
    install -m 644 edge.env /etc/smartnat/edge.env
    install -m 644 smartnat-edge.service /etc/systemd/system/smartnat-edge.service
    run_units /etc/systemd/system
"#;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_deb_and_the_tarball_work_outside_the_checkout() {
    let folder = Folder::scratch();
    let release = Release::write(&binary(), &folder).unwrap();
    let mut check = Command::new("sha256sum");
    check.current_dir(&*folder).arg("--check").arg(release.sums);
    assert_eq!(check.run().lines().count(), 3);

    for (package, commands) in [(release.deb, DEB), (release.tarball, TARBALL)] {
        let printed = on_a_host(&package, commands);
        assert!(printed.contains("The demo passed"), "{printed}");
    }
}

fn on_a_host(package: &Path, commands: &str) -> String {
    let (lab, scratch) = (Lab::new(Mode::Auto), Folder::scratch());
    let mut host = lab.node.command("unshare");
    host.env_clear().env("PACKAGE", package);
    host.env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    host.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    host.args(["sh", "-c", include_str!("host.sh"), "host.sh"]);
    let checkout = Path::new(REPOSITORY).canonicalize().unwrap();
    host.arg(&*scratch).arg(checkout).arg(commands).run()
}

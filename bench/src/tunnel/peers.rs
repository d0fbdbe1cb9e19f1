//! The other tunnels, each set up to be fast at publishing one TCP port with encryption on.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use smartnat_tests::edge::Ca;
use smartnat_tests::{Netns, Process, Run, V4};

use crate::tunnel_load::{PORT, Work};

/// Where a peer publishes the server.
pub const PUBLIC_PORT: u16 = 20_000;
/// Where its gateway's end listens for the private one.
const CONTROL_PORT: u16 = 2222;
/// sshd gets users of its own, and leaves no folder or login record on the host.
const SSHD: &str = r#"mount --bind passwd /etc/passwd
mount -t tmpfs -o mode=755 lab /run
mount -t tmpfs lab /var/log
mkdir /run/sshd
exec "$(command -v sshd)" -D -e -f "$PWD/sshd_config""#;
const USERS: &str = "root:*:0:0::/:/bin/false\n\
                     sshd:*:65533:65533::/run/sshd:/bin/false\n\
                     smartnat-bench:*:65532:65532::/:/bin/false\n";
/// AES-GCM is as fast here as the default, ChaCha20-Poly1305, and is what the others use.
const NOISE: &str = "Noise_NK_25519_AESGCM_SHA256";
/// OpenSSL would prefer AES-256, and send session tickets that rathole never uses.
const OPENSSL: &str = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n\
                       [tls]\nNumTickets = 0\nCiphersuites = TLS_AES_128_GCM_SHA256\n";

/// Where a peer's two ends run, and a folder for their files.
pub struct Ends<'a> {
    pub gateway: &'a Netns,
    pub private: &'a Netns,
    pub files: &'a Path,
}

impl Ends<'_> {
    pub fn ssh(&self, work: Work) -> Result<[Process; 2]> {
        let (files, folder) = (self.files, self.files.display());
        for key in ["host", "user"] {
            let mut keygen = self.command(self.gateway, "ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", key]);
            keygen.run();
        }
        let host_key = fs::read_to_string(files.join("host.pub"))?;
        fs::write(files.join("known_hosts"), format!("* {host_key}"))?;
        let config = format!(
            "ListenAddress {}:{CONTROL_PORT}
             HostKey {folder}/host
             AuthorizedKeysFile {folder}/user.pub
             AuthenticationMethods publickey
             StrictModes no
             PidFile none
             GatewayPorts clientspecified
             Subsystem sftp internal-sftp\n",
            V4.public
        );
        fs::write(files.join("sshd_config"), config)?;
        fs::write(files.join("passwd"), USERS)?;
        // sshd reads the authorized key as the user.
        fs::set_permissions(files, Permissions::from_mode(0o755))?;
        fs::set_permissions(files.join("user.pub"), Permissions::from_mode(0o644))?;
        let mut sshd = self.command(self.gateway, "unshare");
        // The processes that it forks end with the PID namespace.
        sshd.args(["--pid", "--fork", "--kill-child"]);
        sshd.args(["--mount", "--propagation=private", "sh", "-ec", SSHD]);
        let server = self.listening(sshd);

        let mut ssh = self.command(self.private, "ssh");
        ssh.args("-F none -i user -c aes128-gcm@openssh.com".split(' '));
        for option in [
            "BatchMode=yes",
            "IdentityAgent=none",
            "UserKnownHostsFile=known_hosts",
            "ExitOnForwardFailure=yes",
        ] {
            ssh.args(["-o", option]);
        }
        let forward = format!("{}:{PUBLIC_PORT}:127.0.0.1:{PORT}", V4.public);
        ssh.args(["-p", &CONTROL_PORT.to_string(), "-R", &forward]);
        let host = format!("smartnat-bench@{}", V4.public);
        match work {
            // Both ends set TCP_NODELAY only for a session with a terminal. This one idles.
            Work::Connect => ssh.args(["-tt", "-s", &host, "sftp"]),
            _ => ssh.args(["-N", &host]),
        };
        Ok([server, Process::spawn(ssh, &files.join("private.log"))])
    }

    pub fn rathole_noise(&self) -> Result<[Process; 2]> {
        let keys = self.command(self.gateway, "rathole").arg("--genkey").run();
        let key = |title| {
            let line = keys.lines().skip_while(|line| *line != title).nth(1);
            line.with_context(|| format!("rathole printed no {title}"))
        };
        let (private, public) = (key("Private Key:")?, key("Public Key:")?);
        self.rathole(
            "noise",
            &format!("pattern = '{NOISE}'\nlocal_private_key = '{private}'"),
            &format!("pattern = '{NOISE}'\nremote_public_key = '{public}'"),
        )
    }

    pub fn rathole_tls(&self) -> Result<[Process; 2]> {
        let ca = Ca::new();
        ca.issue(&["gateway.test"]).write(self.files, "tls");
        fs::write(self.files.join("ca.crt"), ca.pem())?;
        let export = "pkcs12 -export -in tls.crt -inkey tls.key -out tls.pfx -passout pass:bench";
        let mut openssl = self.command(self.gateway, "openssl");
        openssl.args(export.split(' ')).run();
        self.rathole(
            "tls",
            "pkcs12 = 'tls.pfx'\npkcs12_password = 'bench'",
            "trusted_root = 'ca.crt'\nhostname = 'gateway.test'",
        )
    }

    /// `server` and `client` are each end's settings for the transport.
    fn rathole(&self, transport: &str, server: &str, client: &str) -> Result<[Process; 2]> {
        fs::write(self.files.join("openssl.cnf"), OPENSSL)?;
        let end = |netns, role: &str, control: &str, settings: &str, service: String| {
            let config = format!(
                "[{role}]
                 {control} = '{}:{CONTROL_PORT}'
                 default_token = 'bench'
                 [{role}.transport]
                 type = '{transport}'
                 tcp.nodelay = true
                 [{role}.transport.{transport}]
                 {settings}
                 [{role}.services.bench]
                 nodelay = true
                 {service}\n",
                V4.public
            );
            let file = self.files.join(format!("{role}.toml"));
            fs::write(&file, config)?;
            let mut rathole = self.command(netns, "rathole");
            rathole.env("OPENSSL_CONF", self.files.join("openssl.cnf"));
            rathole.env("RUST_LOG", "error").arg(file);
            anyhow::Ok(rathole)
        };
        let public = format!("bind_addr = '{}:{PUBLIC_PORT}'", V4.public);
        let server = self.listening(end(self.gateway, "server", "bind_addr", server, public)?);
        let local = format!("local_addr = '127.0.0.1:{PORT}'");
        let client = end(self.private, "client", "remote_addr", client, local)?;
        let client = Process::spawn(client, &self.files.join("private.log"));
        Ok([server, client])
    }

    fn command(&self, netns: &Netns, program: &str) -> Command {
        let mut command = netns.command(program);
        command.current_dir(self.files);
        command
    }

    /// Starts the gateway's end, and waits until the private one can dial it.
    fn listening(&self, command: Command) -> Process {
        let mut server = Process::spawn(command, &self.files.join("gateway.log"));
        server.wait_until("the peer listens", || {
            let sockets = (self.gateway).run(&format!("ss -Hltn sport = {CONTROL_PORT}"));
            (!sockets.is_empty()).then_some(()).ok_or("no socket")
        });
        server
    }
}

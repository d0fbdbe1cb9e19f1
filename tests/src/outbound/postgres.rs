//! A real PostgreSQL server.

use std::process::Command;

use crate::{Folder, Netns, Process, Run};

/// On port 5432. It admits the user `postgres` from anywhere, without a password.
pub struct Postgres {
    _process: Process,
    _files: Folder,
}

impl Postgres {
    /// `name` becomes its setting `cluster_name`.
    pub fn start(netns: &Netns, name: &str) -> Self {
        let files = Folder::scratch();
        let data = files.join("data");
        // It refuses to run as root, and another user could not reach its files.
        let command = |program: &str| -> Command {
            let mut command = netns.command("unshare");
            command.args([
                "--ipc",
                "--user",
                "--map-user=65534",
                "--map-group=65534",
                program,
            ]);
            command.arg("-D").arg(&data);
            command
        };
        let flags = [
            "--username=postgres",
            "--no-sync",
            "--auth=trust",
            "--locale=C",
        ];
        command("initdb").args(flags).run();
        let access = "host all all all trust\n";
        std::fs::write(data.join("pg_hba.conf"), access).expect("write pg_hba.conf");
        let mut server = command("postgres");
        server.args(["-h", "*", "-k", ""]);
        // Nothing that outlives a killed server.
        server.args(["-c", "dynamic_shared_memory_type=mmap"]);
        server.arg("-c").arg(format!("cluster_name={name}"));
        let mut process = Process::spawn(server, &files.join("log"));
        process.wait_until("PostgreSQL answers", || {
            let mut psql = netns.command("psql");
            let output = psql
                .args(["-h", "127.0.0.1", "-U", "postgres", "-l"])
                .outcome();
            output.status.success().then_some(()).ok_or(output)
        });
        Self {
            _process: process,
            _files: files,
        }
    }
}

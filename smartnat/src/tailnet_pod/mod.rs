//! The process that runs beside tailscaled, in the pod of an egress, an ingress or a gateway.

mod commands;
mod egress;
mod gateway;
mod ingress;
mod local_api;
mod main_loop;
mod options;
mod pod;
mod privilege;
mod probes;
mod rules;
mod watches;

use std::path::Path;

use anyhow::{Result, ensure};
use smartnat_config::state::StateDir;

pub use self::options::{EgressOptions, ObjectOptions};
use self::pod::Pod;
use self::rules::Rules;
use crate::supervisor::Supervisor;

#[derive(Clone, Copy)]
pub enum Command<'a> {
    Egress(&'a EgressOptions),
    Ingress(&'a ObjectOptions),
    Gateway(&'a ObjectOptions),
}

/// Does what needs `SYS_ADMIN`, and gives that up. Call it before any thread starts, since each has
/// capabilities of its own.
pub fn prepare(command: Command, pin_dir: &Path, state_dir: &Path) -> Result<()> {
    let kind = match command {
        Command::Egress(_) => "TailnetEgress",
        Command::Ingress(_) => "TailnetIngress",
        Command::Gateway(_) => "TailnetGateway",
    };
    ensure!(
        std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        "this command takes over the routing of its network namespace, so it runs only in the pod \
         that the controller makes; create a {kind} instead"
    );
    privilege::mount_bpffs(pin_dir)?;
    if let Command::Gateway(_) = command {
        privilege::become_router(&state_dir.join("proc"))?;
    }
    privilege::drop_sys_admin()
}

/// Runs until SIGTERM, or until a task fails.
pub async fn run(command: Command<'_>, pin_dir: &Path, state_dir: &Path) -> Result<()> {
    let supervisor = &Supervisor::new();
    let state_dir = &StateDir::open(state_dir)?;
    let folders = (pin_dir, state_dir);
    let serve = async {
        match command {
            Command::Egress(options) => {
                let rules = Rules::open(supervisor, &options.pod.pod_ips).await?;
                let pod = Pod::start(supervisor, &options.pod, pin_dir).await?;
                let role = egress::Server::new(&pod, &options.name, rules);
                main_loop::run(pod, role, folders).await
            }
            Command::Ingress(options) => {
                let rules = Rules::open(supervisor, &options.pod.pod_ips).await?;
                let pod = Pod::start(supervisor, &options.pod, pin_dir).await?;
                let role = ingress::Server::start(&pod, options, state_dir, rules)?;
                main_loop::run(pod, role, folders).await
            }
            Command::Gateway(options) => {
                let pod = Pod::start(supervisor, &options.pod, pin_dir).await?;
                let role = gateway::Server::start(&pod, options)?;
                main_loop::run(pod, role, folders).await
            }
        }
    };
    supervisor.run(serve).await
}

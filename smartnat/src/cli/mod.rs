//! The command line. One file per command.

mod addresses;
mod cleanup;
mod cleanup_nodes;
mod cleanup_status;
mod completions;
mod connect;
mod convert;
mod crds;
mod demo;
mod doctor;
mod drain;
mod edge;
mod explain;
mod explain_request;
mod filter;
mod flows;
mod global;
pub mod go_variables;
mod key;
mod layout;
mod manifest;
mod mount_bpffs;
mod output;
mod peers;
mod run;
mod sessions;
mod status;
mod status_accounts;
mod status_pod;
mod tailnet_pod;
mod top;
mod top_source;
mod trace;
mod validate;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use smartnat_api::field::is_control;

use self::global::Global;
pub use self::output::Format;
use crate::tailnet_pod::{Command as InPod, EgressOptions, ObjectOptions};
use crate::text::escape_lines;

#[derive(Parser)]
#[command(version, about, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent, from a cluster or from files
    #[command(display_order = 0)]
    Run(Box<crate::agent::Options>),
    /// Serve hostnames over HTTP and TLS, beside the agent
    #[command(display_order = 0)]
    Edge(Box<crate::edge::Options>),
    /// Publish a cluster, files or one URL through a gateway, from a network that admits nothing
    #[command(display_order = 0)]
    Connect(Box<crate::connect::Options>),
    /// Make API keys for connectors, on a gateway
    #[command(subcommand)]
    Key(key::Command),
    /// Check manifests offline
    Validate(validate::Args),
    /// Show the running agent's objects
    Status(status::Args),
    /// Say what would happen to a packet or a request, and why
    Explain(explain::Args),
    /// List live flows, or end them
    Flows(flows::Args),
    /// Show drops and new flows as they happen
    Trace(trace::Args),
    /// Show each object's rates
    Top(top::Args),
    /// Check this node, and name each fix
    Doctor(doctor::Args),
    /// Show the other NAT nodes, and the BGP sessions
    Peers(peers::Args),
    /// Show which node announces each address
    Addresses(addresses::Args),
    /// Hand this node's addresses to others, and keep every connection
    Drain(drain::Args),
    /// Let this node announce addresses again
    Undrain(drain::UndrainArgs),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Print an install for kubectl or GitOps
    Manifest(manifest::Args),
    /// Rewrite MetalLB, Cilium, kube-vip, Tuna, ngrok, Tsunaro and ingress-nginx manifests as smartnat's
    Convert(convert::Args),
    /// Print a shell's completions
    Completions(completions::Args),
    /// Run smartnat on this kernel, between throwaway network namespaces
    Demo(demo::Args),
    /// Forward to tailnet targets; the process inside a TailnetEgress's pod
    Egress(Box<EgressOptions>),
    /// Expose Services to peers; the process inside a TailnetIngress's pod
    #[command(hide = true)]
    TailnetIngress(Box<ObjectOptions>),
    /// Route for peers; the process inside a TailnetGateway's pod
    #[command(hide = true)]
    TailnetGateway(Box<ObjectOptions>),
    /// Detach from every interface and remove all state, which ends every connection
    Cleanup(cleanup::Args),
    /// Set Ready to False on every object of a cluster, after an uninstall
    CleanupStatus(cleanup_status::Args),
    /// Run cleanup on each NAT node, as the Job of `manifest --cleanup` does
    #[command(hide = true)]
    CleanupNodes(cleanup_nodes::Args),
    /// Mount a BPF file system unless one is there, as the agent's init container does
    #[command(hide = true)]
    MountBpffs(mount_bpffs::Args),
}

impl Cli {
    /// Exits on wrong usage.
    pub fn read() -> Self {
        let mut invalid = None;
        let mut command = Self::command().mut_subcommand("run", |run| {
            go_variables::apply(run.clone())
                .map_err(|error| invalid = Some(error))
                .unwrap_or(run)
        });
        let matches = command.try_get_matches_from_mut(std::env::args_os());
        let cli = matches.and_then(|matches| Self::from_arg_matches(&matches));
        let cli = cli.unwrap_or_else(|error| exit(&error));
        if let (Command::Run(_), Some(invalid)) = (&cli.command, invalid) {
            exit(&command.error(ErrorKind::InvalidValue, invalid));
        }
        cli
    }

    pub fn log_format(&self) -> Format {
        self.global.log_format
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(options) => run::run(&options, &self.global),
            Command::Edge(options) => edge::run(&options, &self.global),
            Command::Connect(options) => connect::run(&options, &self.global),
            Command::Key(command) => key::run(&command, &self.global),
            Command::Validate(args) => validate::run(&args),
            Command::Status(args) => status::run(&args, &self.global),
            Command::Explain(args) => explain::run(&args, &self.global),
            Command::Flows(args) => flows::run(&args, &self.global),
            Command::Trace(args) => trace::run(&args, &self.global),
            Command::Top(args) => top::run(&args, &self.global),
            Command::Doctor(args) => doctor::run(&args, &self.global),
            Command::Peers(args) => peers::run(&args, &self.global),
            Command::Addresses(args) => addresses::run(&args, &self.global),
            Command::Drain(args) => drain::drain(&args, &self.global),
            Command::Undrain(args) => drain::undrain(&args, &self.global),
            Command::Completions(args) => completions::run(&args, Self::command()),
            Command::Crds(args) => crds::run(&args),
            Command::Manifest(args) => manifest::run(&args),
            Command::Convert(args) => convert::run(&args),
            Command::Egress(it) => tailnet_pod::run(InPod::Egress(&it), &self.global),
            Command::TailnetIngress(it) => tailnet_pod::run(InPod::Ingress(&it), &self.global),
            Command::TailnetGateway(it) => tailnet_pod::run(InPod::Gateway(&it), &self.global),
            Command::Demo(args) => demo::run(&args),
            Command::CleanupNodes(args) => cleanup_nodes::run(&args),
            Command::CleanupStatus(args) => cleanup_status::run(&args),
            Command::MountBpffs(args) => mount_bpffs::run(&args),
            Command::Cleanup(args) => cleanup::run(&args, &self.global),
        }
    }
}

/// clap repeats arguments and variables as they are. Its own colours cannot be told from theirs, so
/// the text is plain when one of them has a control character.
fn exit(error: &clap::Error) -> ! {
    let values = std::env::vars_os().map(|(_, value)| value);
    let mut given = std::env::args_os().chain(values);
    if !given.any(|it| it.to_string_lossy().contains(is_control)) {
        error.exit();
    }
    let text = error.render().to_string();
    match error.use_stderr() {
        true => eprint!("{}", escape_lines(&text)),
        false => drop(output::print(&text)),
    }
    std::process::exit(error.exit_code())
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(work)
}

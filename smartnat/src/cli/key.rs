//! `smartnat key create`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::{Span, Timestamp, tz::TimeZone};
use nix::unistd::{geteuid, seteuid};
use serde_json::{Value, json};
use smartnat_api::kind::Kind;
use smartnat_api::object::Object;
use smartnat_api::{API_VERSION, tunnel_account, values};
use smartnat_config::state;
use smartnat_edge::acme::Folder;
use smartnat_k8s::client;
use smartnat_tunnel::{Address, ApiKey, Fingerprint, Identity};

use super::output::{Format, Output, print, print_json, print_yaml};
use super::{Global, block_on};
use crate::agent::socket;
use crate::edge::secret_store::SecretStore;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new API key, once, and the TunnelAccount that admits it
    Create(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The TunnelAccount; if the gateway has it already, the key is added to its others
    #[arg(long, value_name = "NAME", value_parser = tunnel_account::name)]
    account: String,

    /// The gateway's HTTPS port, as connectors reach it; repeat it for each node that has an address of its own
    #[arg(long, value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    url: Vec<Address>,

    /// The key's name in the account [default: today's date and a few digits of its hash]
    #[arg(long, value_parser = values::name)]
    name: Option<String>,

    /// reserve holds Domains and TCPEndpoints; connect serves traffic
    #[arg(
        long,
        value_name = "SCOPE,...",
        value_delimiter = ',',
        default_value = "reserve,connect"
    )]
    #[arg(value_parser = ["reserve", "connect"], ignore_case = true)]
    scopes: Vec<String>,

    /// When the key stops working: after a time such as 30d, or at one such as 2030-01-31T12:00:00Z [default: never]
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<Timestamp>,

    /// Make the key for the gateway in this cluster [default: for the gateway on this host]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// With --kubeconfig: smartnat's own namespace
    #[arg(long, requires = "kubeconfig", default_value = "smartnat", value_parser = values::name)]
    namespace: String,

    #[command(flatten)]
    output: Output,
}

pub fn run(Command::Create(args): &Command, global: &Global) -> Result<ExitCode> {
    let (fingerprint, existing) = match &args.kubeconfig {
        Some(path) => block_on(in_cluster(path, args))?,
        None if socket::is_listening(&global.state_dir) => {
            of_agent(&global.state_dir, &args.account)?
        }
        None => {
            let fingerprint = block_on(in_folder(&global.state_dir))?;
            eprintln!(
                "No agent runs here, so the account is printed without the keys and grants that it may have. \
                 The key is for a gateway with the state folder {}; for one in a cluster, give --kubeconfig.",
                global.state_dir.display()
            );
            (fingerprint, Value::Null)
        }
    };
    let key = ApiKey::generate(&args.url, fingerprint)?;
    let account = account(args, &key, existing)?;
    match args.output.format {
        Format::Json => print_json(&json!({"apiKey": key.reveal(), "account": account}))?,
        Format::Text => {
            // The key is not in the YAML, so that the output can be piped to kubectl or saved.
            eprintln!(
                "This API key is shown only once. Give it to a connector as SMARTNAT_API_KEY:\n\n{}\n",
                key.reveal()
            );
            print("# Apply this on the gateway. It has only the key's hash.\n")?;
            print_yaml(&[account])?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// `spec` is the one that the account has, or null.
fn account(args: &Args, key: &ApiKey, mut spec: Value) -> Result<Value> {
    let sha256 = key.sha256();
    let name = (args.name.clone())
        .unwrap_or_else(|| format!("{}-{}", Timestamp::now().strftime("%Y-%m-%d"), &sha256[..6]));
    let scopes = Vec::from_iter(args.scopes.iter().map(|it| it.to_ascii_lowercase()));
    let mut entry = json!({"name": name, "sha256": sha256, "scopes": scopes});
    if let Some(time) = args.expires {
        entry["expires"] = format!("{time:.0}").into();
    }
    let earlier = spec["keys"].as_array().into_iter().flatten().cloned();
    spec["keys"] = earlier.chain([entry]).collect();
    let kind = Kind::TunnelAccount;
    let account = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": args.account}, "spec": spec});
    match Object::read(kind, &account).spec {
        Ok(_) => Ok(account),
        Err(why) => bail!("the account would be invalid: {why}"),
    }
}

async fn in_cluster(kubeconfig: &Path, args: &Args) -> Result<(Fingerprint, Value)> {
    let client = client::new(Some(kubeconfig)).await?;
    let api = kube::Api::<kube::core::DynamicObject>::all_with(
        client.clone(),
        &Kind::TunnelAccount.info().resource,
    );
    let existing = client::request(api.get_opt(&args.account))
        .await
        .context("cannot read the TunnelAccount")?;
    let store = SecretStore::new(client, Some(args.namespace.clone()));
    let identity = Identity::load(&store)
        .await
        .context("cannot get the gateway's key; check --namespace")?;
    Ok((
        identity.fingerprint,
        existing.map_or(Value::Null, |it| it.data["spec"].clone()),
    ))
}

fn of_agent(state_dir: &Path, account: &str) -> Result<(Fingerprint, Value)> {
    let mut items = socket::ask_status(state_dir)?.items.into_iter();
    let existing = items
        .find(|it| it["kind"] == Kind::TunnelAccount.name() && it["metadata"]["name"] == account);
    ensure!(
        existing.as_ref().is_none_or(|it| it["spec"].is_object()),
        "TunnelAccount {account} is invalid; correct it first"
    );
    let fingerprint = match socket::ask_fingerprint(state_dir)? {
        Some(fingerprint) => fingerprint,
        None => block_on(in_folder(state_dir))?,
    };
    Ok((
        fingerprint,
        existing.map_or(Value::Null, |it| it["spec"].clone()),
    ))
}

/// For a gateway from files whose edge does not run.
async fn in_folder(state_dir: &Path) -> Result<Fingerprint> {
    let folder = state::edge::acme_path(state_dir);
    let context =
        "cannot get the gateway's key; run this as root on the gateway, or give --kubeconfig";
    state::edge::make_acme_folder(state_dir).context(context)?;
    // The folder may be the edge's account's. What is written must be that account's too, and root must
    // not follow a link that it has left there.
    let owner = std::fs::symlink_metadata(&folder).context(context)?.uid();
    if geteuid().is_root() {
        seteuid(owner.into()).context(context)?;
    }
    let identity = Identity::load(&Folder::open(&folder).context(context)?)
        .await
        .context(context)?;
    Ok(identity.fingerprint)
}

fn expiry(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), Timestamp::now());
    let after = text
        .parse::<Span>()
        .ok()
        .and_then(|it| now.to_zoned(TimeZone::UTC).checked_add(it).ok());
    let time = after.map(|it| it.timestamp()).or(values::time(text).ok());
    time.filter(|it| *it > now)
        .ok_or_else(|| "write a time to come, like 30d, 12h or 2030-01-31T12:00:00Z".into())
}

//! Other products' manifests, rewritten as ours.
//!
//! A field that cannot be carried over is an error if it may restrict access, and otherwise a
//! warning. What is made from an object with an error admits nobody.

mod cilium;
mod document;
mod host;
mod ingress;
mod ingress_nginx;
mod input;
mod kube_vip;
mod metallb;
mod ngrok;
mod output;
mod pool;
mod tsunaro;
mod tuna;
mod upstream;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use self::document::Note;
pub use self::document::Severity;
use self::input::Input;
use self::output::Output;

#[derive(clap::Args)]
#[group(id = "convert")]
pub struct Options {
    #[command(flatten)]
    ingress_nginx: ingress_nginx::Options,

    #[command(flatten)]
    hosts: host::Options,

    #[command(flatten)]
    pools: pool::Options,
}

/// Makes nothing unless all of the input can be read, since the rest could hold a restriction.
pub fn convert(paths: &[PathBuf], options: &Options) -> (Vec<Value>, BTreeSet<Note>) {
    let kinds = [
        tuna::KINDS,
        ngrok::KINDS,
        ingress_nginx::KINDS,
        metallb::KINDS,
        cilium::KINDS,
        pool::KINDS,
        tsunaro::KINDS,
    ];
    let input = match Input::read(paths, kinds.concat()) {
        Ok(input) => input,
        Err(failures) => {
            let errors = failures.into_iter().map(|it| (it, Severity::Error));
            return (Vec::new(), errors.collect());
        }
    };
    let mut output = Output::default();
    // Tuna's aliases and ngrok's policies are referred to by name, so they are named first.
    tuna::endpoints(&input, &mut output);
    let policies = ngrok::policies(&input, &mut output);
    tuna::tunnels(&input, &mut output);
    tuna::hosts(&input, &options.hosts, &mut output);
    ngrok::convert(&input, &policies, &options.hosts, &mut output);
    ingress_nginx::config_maps(&input, &options.ingress_nginx, &mut output);
    ingress_nginx::ingresses(&input, &options.ingress_nginx, &mut output);
    ingress::leave_out_others(&input);
    let mut pools = metallb::convert(&input, &mut output);
    pools.extend(cilium::pools(&input, &options.pools));
    pools.extend(kube_vip::pools(&input, &options.pools));
    pool::add_all(pools, &input, &mut output);
    tsunaro::convert(&input, &mut output);
    (output.into_resources(), input.notes())
}

//! Other products' manifests, rewritten as ours.
//!
//! A field that cannot be carried over is an error if it may restrict access, and otherwise a
//! warning. What is made from an object with an error admits nobody.

mod document;
mod ingress_nginx;
mod input;
mod ngrok;
mod output;
mod tuna;
mod upstream;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use self::document::Note;
pub use self::document::Severity;
pub use self::ingress_nginx::Options;
use self::input::Input;
use self::output::Output;

/// Makes nothing unless all of the input can be read, since the rest could hold a restriction.
pub fn convert(paths: &[PathBuf], options: &Options) -> (Vec<Value>, BTreeSet<Note>) {
    let kinds = [tuna::KINDS, ngrok::KINDS, ingress_nginx::KINDS].concat();
    let input = match Input::read(paths, kinds) {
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
    ngrok::endpoints(&input, &policies, &mut output);
    ingress_nginx::config_maps(&input, options, &mut output);
    (output.into_resources(), input.notes())
}

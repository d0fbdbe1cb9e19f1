//! The tailnet controller's flags.

use std::time::Duration;

use smartnat_api::values;

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Options {
    /// The image with smartnat for the pods of the tailnet kinds
    #[arg(long, env = "SMARTNAT_IMAGE")]
    pub(super) image: Option<String>,

    /// Secrets to pull those pods' images with
    #[arg(long, env = "SMARTNAT_IMAGE_PULL_SECRETS", value_name = "NAME,...")]
    #[arg(value_delimiter = ',')]
    pub(super) image_pull_secrets: Vec<String>,

    /// How often each Headscale server, its Secret and its base policy are read
    #[arg(long, env = "SMARTNAT_TAILNET_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = values::duration)]
    pub(super) tailnet_interval: Duration,

    /// The PEM of the file that `SSL_CERT_FILE` names.
    #[arg(skip)]
    pub(super) authority: Option<String>,
}

//! A Tailnet's `proxy`: the settings of its pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceRequirements;
use serde_json::Value;

use super::values::{interval, resources_format, setting, short_list, word};
use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::values;

const DEFAULT_MTU: u16 = 1200;
const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(300);

declare! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Proxy {
        /// The image with smartnat. The default is the controller's --image.
        pub image: Option<String> = setting(word).optional(),
        /// Secrets to pull the images with. Without the field, the controller's
        /// --image-pull-secrets.
        pub image_pull_secrets: Option<Vec<String>> = short_list(
            values::name_format(values::name).described("A Secret in the controller's namespace."),
        )
        .optional(),
        /// Changes to each Deployment, and to the Services of each egress: deployment, service and
        /// overlays.
        pub kube_spec: Value = format::any_object().or_default(),
        /// The largest packet that enters the tunnel. IPv6 gets at least 1280. The default is 1200.
        pub mtu: u16 = mtu_format().or(DEFAULT_MTU),
        /// How often each TCP target or backend is dialled. 0s is never. The default is 5m.
        pub probe_interval: Duration =
            values::duration_format(interval).blank_is_absent().or(DEFAULT_PROBE_INTERVAL),
        /// The resources of each container.
        pub resources: Option<ResourceRequirements> = resources_format().optional(),
        /// The image with tailscaled. The default is tailscale/tailscale:stable.
        pub tailscale_image: String = setting(word).or("tailscale/tailscale:stable".into()),
    }
}

impl Proxy {
    pub(super) fn defaults(_: &Field) -> Option<Self> {
        Self::flattened().read(&Field::new(&Value::Null))
    }
}

fn mtu_format() -> Format<u16> {
    format::integer("in range", 576..=1500, |text| match values::port(text) {
        Ok(mtu @ 576..=1500) => Ok(mtu),
        _ => Err("is not in range; write a number from 576 to 1500".into()),
    })
}

//! `spec.returnPath`, which has the first four fields of the chart's value of that name.

use serde_json::{Value, json};
use smartnat_api::field::{Field, FieldError};
use smartnat_api::values;

use super::pod::{key_volume, mount, port, push, switch, text};

const PORT: u16 = 7951;
/// It is never printed: a key that changed with each run would close the return path.
const KEY_SECRET: &str = "smartnat-return-key";
const KEY_FOLDER: &str = "/etc/smartnat/return";

pub struct ReturnPath<'a> {
    pub is_enabled: bool,
    secret: &'a str,
    port: u16,
    tunnel: &'a str,
}

impl<'a> ReturnPath<'a> {
    pub fn read(settings: &Field<'a>) -> Result<Self, FieldError> {
        settings.only(&["enabled", "existingSecret", "port", "tunnel"])?;
        let tunnel = text(&settings.get("tunnel"), |text| match text {
            "auto" | "always" => Ok(()),
            _ => Err("is not a choice; write auto or always".into()),
        });
        Ok(Self {
            is_enabled: switch(&settings.get("enabled"))?,
            secret: text(&settings.get("existingSecret"), values::name)?.unwrap_or(KEY_SECRET),
            port: port(&settings.get("port"))?.unwrap_or(PORT),
            tunnel: tunnel?.unwrap_or("auto"),
        })
    }

    /// Adds the variables and the Secret to the pod of either DaemonSet.
    pub fn add(&self, pod: &mut Value) {
        for (name, value) in [
            ("SMARTNAT_RETURN_KEY_FILE", format!("{KEY_FOLDER}/key")),
            ("SMARTNAT_RETURN_PORT", self.port.to_string()),
            ("SMARTNAT_RETURN_TUNNEL", self.tunnel.to_owned()),
        ] {
            let variable = json!({"name": name, "value": value});
            push(&mut pod["containers"][0]["env"], variable);
        }
        mount(
            pod,
            key_volume("return-key", self.secret, false),
            KEY_FOLDER,
        );
    }
}

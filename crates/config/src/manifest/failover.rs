//! `spec.failover`, which has the fields of the chart's value of that name.

use std::time::Duration;

use serde_json::{Value, json};
use smartnat_api::field::{Field, FieldError};
use smartnat_api::values;

use super::pod::{OWNER_ONLY, key_volume, mount, port, push, text};

const PEER_PORT: u16 = 7950;
/// It is never printed: a key that changed with each run would split the agents.
const KEY_SECRET: &str = "smartnat-peer-key";

/// Adds the variables and the Secrets to the agent's pod.
pub fn add(settings: &Field, pod: &mut Value) -> Result<(), FieldError> {
    settings.only(&[
        "peerPort",
        "existingSecret",
        "heartbeatInterval",
        "takeoverAfter",
        "addressHook",
        "bgpSecrets",
    ])?;
    for variable in variables(settings)? {
        push(&mut pod["containers"][0]["env"], variable);
    }

    let existing = text(&settings.get("existingSecret"), values::name)?;
    let volume = key_volume(
        "peer-key",
        existing.unwrap_or(KEY_SECRET),
        existing.is_none(),
    );
    mount(pod, volume, "/etc/smartnat/peer");

    let mut sources = Vec::new();
    for item in settings.get("bgpSecrets").list()? {
        let name = text(&item, values::name)?.ok_or_else(|| item.error("names no Secret"))?;
        let items = json!([{"key": "password", "path": format!("{name}/password")}]);
        let source = json!({"secret": {"name": name, "optional": true, "items": items}});
        if !sources.contains(&source) {
            sources.push(source);
        }
    }
    if !sources.is_empty() {
        let projected = json!({"defaultMode": OWNER_ONLY, "sources": sources});
        let volume = json!({"name": "bgp-secrets", "projected": projected});
        mount(pod, volume, "/etc/smartnat/bgp");
    }
    Ok(())
}

fn variables(settings: &Field) -> Result<Vec<Value>, FieldError> {
    let port = port(&settings.get("peerPort"))?.unwrap_or(PEER_PORT);
    let mut variables = vec![
        json!({"name": "HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}),
        json!({"name": "SMARTNAT_PEER_LISTEN", "value": format!("[$(HOST_IP)]:{port}")}),
    ];
    let duration = |field| text(&settings.get(field), any_duration);
    let hook = text(&settings.get("addressHook"), |_| Ok(()))?;
    let given = [
        (
            "SMARTNAT_HEARTBEAT_INTERVAL",
            duration("heartbeatInterval")?,
        ),
        ("SMARTNAT_TAKEOVER_AFTER", duration("takeoverAfter")?),
        ("SMARTNAT_ADDRESS_HOOK", hook),
    ];
    for (name, value) in given {
        variables.extend(value.map(|value| json!({"name": name, "value": value})));
    }
    Ok(variables)
}

/// The agent checks the range of each.
fn any_duration(text: &str) -> Result<Duration, String> {
    values::duration_in(Duration::ZERO..=values::MAX_DURATION, text)
        .ok_or_else(|| "is not a duration; write one like 100ms or 2m".into())
}

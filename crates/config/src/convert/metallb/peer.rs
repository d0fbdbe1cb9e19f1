//! BGPPeer and BFDProfile.

use std::time::Duration;

use serde_json::{Value, json};

use super::{BFD_PROFILE, PEERS, number};
use crate::convert::document::{Document, SourceField};
use crate::convert::input::Input;
use crate::convert::output::{self, Origin, Output};
use crate::convert::pool::selector::Selector;
use smartnat_api::{bgp_peer, values};

const FIELDS: &[&str] = &[
    "bfdProfile",
    "connectTime",
    "disableMP",
    "dualStackAddressFamily",
    "dynamicASN",
    "ebgpMultiHop",
    "enableGracefulRestart",
    "holdTime",
    "interface",
    "keepaliveTime",
    "localASN",
    "myASN",
    "nodeSelectors",
    "password",
    "passwordSecret",
    "peerASN",
    "peerAddress",
    "peerPort",
    "routerID",
    "sourceAddress",
    "vrf",
];
const BFD_FIELDS: &[&str] = &[
    "detectMultiplier",
    "echoInterval",
    "echoMode",
    "minimumTtl",
    "passiveMode",
    "receiveInterval",
    "transmitInterval",
];
/// MetalLB's defaults. smartnat's are shorter, and a router may refuse those.
const HOLD_TIME: Duration = Duration::from_secs(90);
const BFD_INTERVAL_MS: u32 = 300;

/// A peer with an error is left out, so that nothing is announced to it.
pub fn peers(input: &Input, output: &mut Output) {
    for object in PEERS.into_iter().flat_map(|kind| input.all(kind)) {
        let spec = peer(object, input);
        if !object.is_faulty() {
            output::check::<bgp_peer::Spec>("BGPPeer", &spec, object);
        }
        if object.is_faulty() {
            object.peek().fail("left out because of its errors");
        } else {
            output.add(
                "BGPPeer",
                &Origin::cluster_wide(object, &object.key.name),
                spec,
            );
        }
    }
}

fn peer(object: &Document, input: &Input) -> Value {
    let spec = object.body("spec");
    spec.only(FIELDS);
    report_losses(&spec);
    // Version v1beta1 prints a zero for a number that was not given.
    let given = |name| spec.get(name).parse(number).filter(|it| *it > 0);
    let is_internal = spec.get("dynamicASN").parse(|text| match text {
        "" | "internal" => Ok(text == "internal"),
        _ => Err("is not supported; give the router's AS number as peerASN".into()),
    });
    let is_on = |name| spec.get(name).parse(values::boolean);
    let nodes = Selector::read_all(&spec.get("nodeSelectors"));
    let own_asn = given("localASN").or(given("myASN"));
    let mut peer = json!({
        "myASN": own_asn,
        "peerASN": given("peerASN").or(own_asn.filter(|_| is_internal == Some(true))),
        "peerAddress": address(&spec.get("peerAddress")),
        "peerPort": given("peerPort").filter(|it| *it != 179),
        "sourceAddress": address(&spec.get("sourceAddress")),
        "nodeSelectors": (!nodes.is_empty()).then(|| Value::from_iter(nodes.iter().map(Selector::to_json))),
        "holdTime": format!("{}s", hold_time(&spec).as_secs()),
        "ebgpMultiHop": is_on("ebgpMultiHop").filter(|it| *it),
        "enableGracefulRestart": is_on("enableGracefulRestart").filter(|it| !*it),
        "passwordSecret": password_secret(&spec).map(|name| json!({"name": name})),
        "bfd": spec.get("bfdProfile").parse(|name| bfd(name, input)),
    });
    if let Some(fields) = peer.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    peer
}

fn report_losses(spec: &SourceField) {
    for (name, message) in [
        (
            "interface",
            "smartnat has no unnumbered sessions; give a peerAddress instead",
        ),
        (
            "vrf",
            "smartnat has sessions only in the default VRF; remove it if that will do",
        ),
    ] {
        if !spec.get(name).is_empty() {
            spec.get(name).fail(message);
        }
    }
    spec.lose(
        &["routerID"],
        "the router id comes from the session's local address",
    );
    for (name, why) in [
        ("keepaliveTime", "it is a third of the hold time"),
        ("connectTime", "smartnat dials again within a second"),
    ] {
        if duration(&spec.get(name)).is_some() {
            spec.lose(&[name], why);
        }
    }
    if spec.get("disableMP").parse(values::boolean) == Some(true) {
        spec.lose(
            &["disableMP"],
            "a session carries each family that the router accepts",
        );
    }
}

fn address(field: &SourceField) -> Option<String> {
    let address = (!field.is_empty()).then(|| field.parse(values::address));
    address.flatten().map(|it| it.to_string())
}

fn hold_time(spec: &SourceField) -> Duration {
    let implied = duration(&spec.get("keepaliveTime")).map(|it| it * 3);
    (duration(&spec.get("holdTime")).or(implied)).unwrap_or(HOLD_TIME)
}

/// Zero stands for a time that was not given.
fn duration(field: &SourceField) -> Option<Duration> {
    let time = field.parse(|text| {
        values::duration_in(Duration::ZERO..=values::MAX_DURATION, text)
            .ok_or_else(|| "is not a duration; write one like 90s".into())
    });
    time.filter(|it| !it.is_zero())
}

/// The name of the Secret that the agents will need. The password itself is never read.
fn password_secret(spec: &SourceField) -> Option<String> {
    const MOUNT: &str = "and list it in the chart's failover.bgpSecrets";
    let (inline, secret) = (spec.get("password"), spec.get("passwordSecret"));
    secret.only(&["name", "namespace"]);
    if !secret.get("name").is_empty() {
        let name = secret.get("name").parse(values::name)?;
        secret.warn(&format!(
            "copy Secret {name} to smartnat's namespace, {MOUNT}"
        ));
        return Some(name);
    }
    let name = &spec.object.key.name;
    (!inline.is_empty()).then(|| {
        inline.warn(&format!(
            "not carried over: put it in the entry password of a Secret {name} in smartnat's \
             namespace, {MOUNT}"
        ));
        name.to_string()
    })
}

/// Null if no profile is named.
fn bfd(name: &str, input: &Input) -> Result<Value, String> {
    if name.is_empty() {
        return Ok(Value::Null);
    }
    let profile = input.named(BFD_PROFILE, name);
    let profile = profile.ok_or("is not in the input; add that BFDProfile")?;
    let spec = profile.body("spec");
    spec.only(BFD_FIELDS);
    spec.lose(&["minimumTtl"], "smartnat has no such setting");
    for (mode, why) in [
        ("echoMode", "smartnat has no echo function"),
        ("passiveMode", "smartnat starts the session itself"),
    ] {
        if spec.get(mode).parse(values::boolean) == Some(true) {
            spec.lose(&[mode], why);
        }
    }
    let [receive, transmit] = ["receiveInterval", "transmitInterval"]
        .map(|name| spec.get(name).parse(number).unwrap_or(BFD_INTERVAL_MS));
    let interval = receive.max(transmit);
    if receive != transmit {
        spec.warn(&format!(
            "smartnat has one interval for both directions, which will be {interval}ms"
        ));
    }
    let multiplier = spec.get("detectMultiplier").parse(number).unwrap_or(3);
    match profile.is_faulty() {
        true => Err("has errors; correct them".into()),
        false => Ok(json!({"interval": format!("{interval}ms"), "multiplier": multiplier})),
    }
}

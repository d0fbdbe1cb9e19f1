//! MetalLB's peers, BFD profiles and routes.

use serde_json::json;

use super::{convert, edited, example, yaml};

const HOLD: &str = "holdTime: 30s";

#[test]
fn a_peer_keeps_its_session_and_takes_in_its_bfd_profile() {
    let tor = "
        myASN: 65001
        peerASN: 65000
        peerAddress: 192.0.2.254
        holdTime: 30s
        passwordSecret: {name: tor-password}
        bfd: {interval: 150ms, multiplier: 4}";
    assert_eq!(
        convert(&example("metallb"), &[]).spec("BGPPeer", "tor"),
        &yaml(tor)
    );
    #[rustfmt::skip]
    let cases = [
        (HOLD, "", "holdTime", "90s"),
        (HOLD, "holdTime: 1m30s", "holdTime", "90s"),
        (HOLD, "keepaliveTime: 5s", "holdTime", "15s"),
        (HOLD, "localASN: 4200000000", "myASN", "4200000000"),
        (HOLD, "peerPort: 1179", "peerPort", "1179"),
        (HOLD, "sourceAddress: 192.0.2.1", "sourceAddress", "192.0.2.1"),
        (HOLD, "ebgpMultiHop: true", "ebgpMultiHop", "true"),
        (HOLD, "enableGracefulRestart: false", "enableGracefulRestart", "false"),
        (HOLD, "nodeSelectors: [{matchLabels: {a: b}}, {matchLabels: {c: d}}]", "nodeSelectors", "[{matchLabels: {a: b}}, {matchLabels: {c: d}}]"),
        ("peerASN: 65000", "dynamicASN: internal", "peerASN", "65001"),
        ("peerASN: 65000", "dynamicASN: internal\n  localASN: 65009", "peerASN", "65009"),
        ("receiveInterval: 150, ", "", "bfd", "{interval: 300ms, multiplier: 4}"),
    ];
    for (old, new, field, expected) in cases {
        let metallb = edited("metallb", old, new);
        assert_eq!(metallb.code, Some(0), "{}", metallb.notes);
        assert_eq!(
            metallb.spec("BGPPeer", "tor")[field],
            yaml(expected),
            "{new}"
        );
    }
}

#[test]
fn the_zeroes_that_version_v1beta1_prints_are_not_settings() {
    let peer = "
        apiVersion: metallb.io/v1beta1
        kind: BGPPeer
        metadata: {name: tor, namespace: metallb-system}
        spec: {myASN: 1, peerASN: 2, peerAddress: '2001:db8::1', peerPort: 0, holdTime: 0s,
               keepaliveTime: 0s, passwordSecret: {}}";
    let metallb = convert(peer, &[]);
    assert_eq!((metallb.code, &*metallb.notes), (Some(0), ""));
    let tor = "{myASN: 1, peerASN: 2, peerAddress: '2001:db8::1', holdTime: 90s}";
    assert_eq!(metallb.spec("BGPPeer", "tor"), &yaml(tor));
}

#[test]
fn a_password_is_never_printed() {
    let copy = "namespace: metallb-system, annotations: \
                {kubectl.kubernetes.io/last-applied-configuration: '{\"password\":\"hunter2\"}'}";
    for (line, code) in [
        ("password: hunter2", 0),
        ("password: [hunter2]", 0),
        ("pasword: hunter2", 1),
        ("passwordSecret: hunter2", 1),
        ("password: hunter2\n  password: hunter2", 1),
        ("password: \"hunter2", 1),
    ] {
        let text = example("metallb").replace("passwordSecret: {name: tor-password}", line);
        let metallb = convert(&text.replace("namespace: metallb-system", copy), &[]);
        let printed = format!("{}{}", metallb.notes, json!(metallb.items));
        assert!(
            metallb.code == Some(code) && !printed.contains("hunter2"),
            "{line}: {printed}"
        );
        let secret = metallb
            .find("BGPPeer", "tor")
            .map(|it| &it["spec"]["passwordSecret"]);
        assert_eq!(
            secret,
            (code == 0).then_some(&json!({"name": "tor"})),
            "{line}"
        );
    }
}

#[test]
fn a_session_that_would_differ_is_left_out_and_a_lost_setting_named() {
    #[rustfmt::skip]
    let cases = [
        (HOLD, "vrf: red", 1, "only in the default VRF"),
        (HOLD, "holdTime: 1s", 1, "would be invalid: spec.holdTime"),
        (HOLD, "nodeSelector: {}", 1, "did you mean nodeSelectors?"),
        ("peerAddress: 192.0.2.254", "interface: eth0", 1, "no unnumbered sessions"),
        ("peerASN: 65000", "dynamicASN: external", 1, "give the router's AS number"),
        ("myASN: 65001", "", 1, "spec.myASN"),
        ("bfdProfile: fast", "bfdProfile: slow", 1, "add that BFDProfile"),
        ("detectMultiplier: 4", "detectMultiplier: 1", 1, "is not a multiplier"),
        (HOLD, "routerID: 10.0.0.1", 0, "spec.routerID: not carried over"),
        (HOLD, "connectTime: 5s", 0, "spec.connectTime: not carried over"),
        (HOLD, "disableMP: true", 0, "spec.disableMP: not carried over"),
        ("detectMultiplier: 4", "echoMode: true", 0, "no echo function"),
    ];
    for (old, new, code, note) in cases {
        let metallb = edited("metallb", old, new);
        metallb.assert_ends(code, note);
        assert_eq!(metallb.find("BGPPeer", "tor").is_some(), code == 0, "{new}");
        assert_eq!(
            metallb.spec("AddressPool", "public")["bgp"]["peers"],
            json!(["tor"])
        );
    }
}

#[test]
fn an_aggregate_gives_single_addresses_neither_its_peers_nor_its_communities() {
    let aggregate = "{apiVersion: metallb.io/v1beta1, kind: BGPAdvertisement, metadata: {name: wide}, \
                     spec: {ipAddressPools: [public], aggregationLength: 24, communities: ['1:1']}}";
    let text = example("metallb");
    let both = convert(&format!("{text}---\n{aggregate}"), &[]);
    both.assert_ends(0, "the aggregate of BGPAdvertisement default/wide");
    assert_eq!(both.items, convert(&text, &[]).items);

    let alone = edited("metallb", "localPref: 200", "aggregationLength: 24");
    alone.assert_ends(0, "let the router aggregate them");
    assert_eq!(alone.spec("AddressPool", "public")["announce"], "BGP");
}

//! Tsunaro's manifests.

use super::*;

#[test]
fn all_five_kinds_are_carried_and_what_is_left_out_is_named() {
    let converted = convert(&example("tsunaro"), &[]);
    for note in [
        "Tailnet office: spec.proxy.image: not carried over",
        "TailnetIngress shop/orders: spec.image: not carried over",
        "spec.exposes[1].backend.namespace: its Service must consent",
        "TailnetGateway main: spec.forwardImage: not carried over",
        "spec.suspend: set to true",
    ] {
        converted.assert_ends(0, note);
    }
    assert_eq!(
        (converted.items.len(), converted.notes.lines().count()),
        (5, 5)
    );
    assert_eq!(
        converted.spec("Tailnet", "office")["proxy"],
        json!({"mtu": 1200})
    );
    let gateway = converted.spec("TailnetGateway", "main");
    assert_eq!(
        json!([gateway["suspend"], gateway["forwards"][0]["port"]]),
        json!([true, 2222])
    );
    assert_valid(&smartnat_tests::to_yaml(&converted.items));

    for (old, new, field) in [
        (
            "  hostname: gateway",
            "  hostname: gateway\n  adoption: {nodeId: '7'}",
            "spec.adoption",
        ),
        (
            "  proxy:",
            "  headscale: {ref: own}\n  proxy:",
            "spec.headscale.ref",
        ),
        (
            "  allowFrom:",
            "  resources: {claims: [{name: gpu}]}\n  allowFrom:",
            "spec.resources.claims",
        ),
    ] {
        edited("tsunaro", old, new).assert_ends(0, &format!("{field}: not carried over"));
    }
}

#[test]
fn an_object_with_an_unknown_field_is_left_out() {
    let converted = edited(
        "tsunaro",
        "  allowFrom:",
        "  denyFrom: [guest@]\n  allowFrom:",
    );
    converted.assert_ends(1, "spec.denyFrom");
    assert!(converted.find("TailnetIngress", "orders").is_none());
    assert!(converted.find("TailnetSite", "warehouse").is_some());
}

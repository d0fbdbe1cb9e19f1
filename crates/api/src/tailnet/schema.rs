//! The CustomResourceDefinitions of both kinds.

use serde_json::{Value, json};

use super::egress::{self, MAX_NAMESPACES, MAX_TARGETS, NOT_A_HOST};
use super::status::{EgressStatus, TailnetStatus};
use super::{KIND, MAX_LIST, NOT_A_TAG, NOT_A_URL, PLURAL};
use crate::schema::{self, Names, object};

pub fn definition() -> Value {
    let secret = json!({
        "name": schema::name("A Secret in the controller's namespace."),
        "key": text("The entry that holds the API key. The default is apiKey."),
    });
    let policy = json!({
        "baseConfigMap": text("The ConfigMap, in the controller's namespace, whose entry \"policy\" \
            is the base in HuJSON. Without it, no policy is rendered or written."),
        "mode": schema::word(
            "DryRun, the default, only renders. Apply also replaces the server's policy when it differs.",
            "['', 'dryrun', 'apply']",
            "is not a mode; write DryRun or Apply",
        ),
        "renderedConfigMap": text("The ConfigMap that receives the rendered policy. The default is \
            the base's name with -rendered."),
        "routeApprovers": list(
            "Whose routes to a single target are approved by themselves: the tags of your subnet \
            routers. Required with a base.",
            text("A tag, a group or a user."),
        ),
        "tagOwners": list(
            "The owners of the generated tags. Required with a base.",
            text("A tag, a group or a user."),
        ),
    });
    let proxy = json!({
        "image": text("The image with smartnat. The default is the controller's --image."),
        "tailscaleImage": text("The image with tailscaled. The default is tailscale/tailscale:stable."),
        "imagePullSecrets": list(
            "Secrets to pull the images with. Without the field, the controller's \
            --image-pull-secrets.",
            schema::name("A Secret in the controller's namespace."),
        ),
        "mtu": schema::number(
            "The largest packet that enters the tunnel. IPv6 gets at least 1280. The default is 1200.",
            "in range",
            576,
            1500,
        ),
        "probeInterval": text("How often each TCP target is dialled. 0s is never. The default is 5m."),
        "resources": resources("The resources of each of the pod's two containers."),
        "kubeSpec": {
            "description": "Changes to the Deployment and the Services of each egress: deployment, \
                service and overlays.",
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
        },
    });
    let url = |description| {
        let rule = "self == '' || self.trim().matches('^https?://[^/?#@]+(/[^?#@]*)?$')";
        long(schema::checked_text(description, rule, NOT_A_URL))
    };
    let hosts = text(
        "The ConfigMap, in the controller's namespace, whose entry \"hosts\" maps \
        each target's aliases to its Service's address.",
    );
    let version = text("What to show as the version when the server reports none.");
    let spec = json!({
        "server": url("Headscale's URL, as nodes log in to it."),
        "apiUrl": url("The URL of its REST API for the controller. The default is server."),
        "apiSecretRef": object(
            "An API key, from which the controller mints its own. The Secret is only read.",
            &["name"],
            secret,
        ),
        "apiKeyLifetime": text("The lifetime of the working API key, which is replaced at half of \
            it. The default is 720h."),
        "authKeyLifetime": text("The same for each egress's pre-auth key. The default is 168h."),
        "hostnameTemplate": text("The host name of an egress that sets none. The default is egress-{name}."),
        "tagTemplate": text("The tag of an egress that sets none. The default is tag:egress-{name}."),
        "headscale": object("About the server.", &[], json!({"version": version})),
        "dns": object("Names for targets.", &[], json!({"hostsConfigMap": hosts})),
        "policy": object("Generates the tailnet's policy from a base and the egresses.", &[], policy),
        "proxy": object("The pods of the egresses.", &[], proxy),
    });
    schema::assemble(
        &Names {
            kind: KIND,
            plural: PLURAL,
            short: &["tn"],
            is_namespaced: false,
        },
        "A Headscale server, and how the controller signs in to it.",
        object(
            "The server, its keys and its policy.",
            &["server", "apiSecretRef"],
            spec,
        ),
        schema::derive::<TailnetStatus>(),
        &[
            ("Server", "string", ".spec.server"),
            ("Version", "string", ".status.version"),
        ],
    )
}

pub fn egress_definition() -> Value {
    let target = json!({
        "name": schema::checked_text(
            "The name of the target's Service, in this namespace.",
            "self.trim().matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
            "is not the name of a Service; start with a letter, and use lower-case letters, digits and hyphens",
        ),
        "address": long(schema::checked_text(
            "An IPv4 or IPv6 address, or a MagicDNS name.",
            "isIP(self.trim()) || self.trim().matches('^[a-z0-9][-.a-z0-9]*$')",
            NOT_A_HOST,
        )),
        "port": schema::port("The target's port, and its Service's."),
        "protocol": schema::protocol(),
        "aliases": list(
            "Names that the Tailnet's dns.hostsConfigMap maps to the Service's address.",
            text("A DNS name."),
        ),
    });
    let name = json!({"name": schema::name("The name of a Tailnet.")});
    let mut reference = object(
        "The tailnet to join. It cannot be changed.",
        &["name"],
        name,
    );
    reference["x-kubernetes-validations"] = json!([{
        "rule": "self.name == oldSelf.name",
        "message": "an egress cannot move to another tailnet; delete it and create it again",
    }]);
    let spec = json!({
        "tailnetRef": reference,
        "consumerNamespaces": {
            "description": "The namespaces whose pods may use the targets. Pods on the host's \
                network never may.",
            "type": "array",
            "minItems": 1,
            "maxItems": MAX_NAMESPACES,
            "items": schema::name("A namespace."),
        },
        "targets": {
            "description": "What the consumers may reach. Each becomes a Service and a grant.",
            "type": "array",
            "minItems": 1,
            "maxItems": MAX_TARGETS,
            "items": object("One port of one host.", &["name", "address", "port"], target),
        },
        "hostname": text("The node's name. The default comes from the Tailnet's hostnameTemplate."),
        "tag": long(schema::checked_text(
            "The node's tag, which the policy grants access to. The default comes from the \
            Tailnet's tagTemplate.",
            "self.trim().matches('^(tag:[a-z][-a-z0-9]*)?$')",
            NOT_A_TAG,
        )),
        "image": text("Replaces the Tailnet's proxy.image."),
        "resources": resources("Replaces the Tailnet's proxy.resources."),
    });
    schema::assemble(
        &Names {
            kind: egress::KIND,
            plural: egress::PLURAL,
            short: &["tneg"],
            is_namespaced: true,
        },
        "Lets the pods of some namespaces reach hosts on a tailnet, under one identity. It is \
        honoured only in the controller's namespace.",
        object(
            "Who may reach what.",
            &["tailnetRef", "consumerNamespaces", "targets"],
            spec,
        ),
        schema::derive::<EgressStatus>(),
        &[
            ("Tailnet", "string", ".spec.tailnetRef.name"),
            ("Tag", "string", ".status.tag"),
            ("IP", "string", ".status.tailnetIps[0]"),
        ],
    )
}

fn text(description: &str) -> Value {
    json!({"description": description, "type": "string"})
}

fn long(mut schema: Value) -> Value {
    schema["maxLength"] = 253.into();
    schema
}

fn list(description: &str, items: Value) -> Value {
    json!({"description": description, "type": "array", "maxItems": MAX_LIST, "items": items})
}

fn resources(description: &str) -> Value {
    let amounts = |description| {
        let amount = json!({"x-kubernetes-int-or-string": true});
        json!({"description": description, "type": "object", "additionalProperties": amount})
    };
    let fields = json!({
        "limits": amounts("The most that a container may use."),
        "requests": amounts("What is set aside for a container."),
    });
    object(description, &[], fields)
}

//! Whether one annotation or label may restrict who reaches a load balancer.
//!
//! Vendors add keys all the time, and many say "private" without the word: a subnet, the id of an
//! existing load balancer. So a key of a load balancer restricts unless it is known to be harmless.

use std::net::IpAddr;

use heck::ToKebabCase;
use ipnet::IpNet;

use crate::values;

/// Tools that put their keys on Services, and have no say in who reaches one. Here and in
/// [`VENDORS`], a domain stands for its subdomains too.
const BYSTANDERS: &[&str] = &[
    "app.kubernetes.io",
    "argoproj.io",
    "cert-manager.io",
    "datadoghq.com",
    "external-dns.alpha.kubernetes.io",
    "external-dns.kubernetes.io",
    "field.cattle.io",
    "fluxcd.io",
    "helm.sh",
    "istio.io",
    "kubectl.kubernetes.io",
    "linkerd.io",
    "prometheus.io",
    "traefik.ingress.kubernetes.io",
];

/// Load balancers, tunnels and clouds. Most clouds share the `service.*.kubernetes.io` domains.
const VENDORS: &[&str] = &[
    "alibabacloud.com",
    "aliyun.com",
    "amazonaws.com",
    "antrea.io",
    "azure.com",
    "cfargotunnel.com",
    "chisel-operator.io",
    "cilium.io",
    "citrix.com",
    "civo.com",
    "cloud.google.com",
    "cloud.tencent.com",
    "digitalocean.com",
    "f5.com",
    "gke.io",
    "harvesterhci.io",
    "hetzner.cloud",
    "huaweicloud.com",
    "inlets.dev",
    "io.cilium",
    "ionos.com",
    "k8s.aws",
    "kube-router.io",
    "kube-vip.io",
    "lb.kubesphere.io",
    "loxilb.io",
    "metallb.io",
    "metallb.universe.tf",
    "netbird.io",
    "ngrok.com",
    "openelb.kubesphere.io",
    "openstack.org",
    "oraclecloud.com",
    "ovhcloud.com",
    "ovn.kubernetes.io",
    "porter.kubesphere.io",
    "projectcalico.org",
    "purelb.io",
    "service.alpha.kubernetes.io",
    "service.beta.kubernetes.io",
    "service.kubernetes.io",
    "stackit.cloud",
    "svccontroller.k3s.cattle.io",
    "tailscale.com",
    "tuna.am",
    "twingate.com",
    "vmware.com",
    "yandex.cloud",
    // A key of smartnat's own that is not read is a misspelling, or is from a later version.
    crate::GROUP,
];

/// Their tools label what they make or manage, and read no setting from a label.
const LABEL_ONLY_THEIR_OWN: &[&str] = &["azure.com", "ngrok.com", "tuna.am", "vmware.com"];

/// A key with one of these words belongs to a load balancer, whatever its domain.
const BALANCER_WORDS: &[&str] = &["alb", "blb", "clb", "elb", "lb", "nlb", "slb"];

/// Harmless with any value, although the rules below would doubt them.
const HARMLESS_KEYS: &[&str] = &[
    "cloud.google.com/app-protocols",
    "cloud.google.com/l4-rbs",
    "cloud.google.com/neg",
    "cloud.google.com/neg-status",
    "cloud.google.com/network-tier",
    "io.cilium/global-service",
    "io.cilium/service-affinity",
    "io.cilium/shared-service",
    "k8s.ngrok.com/computed-url",
    "kube-router.io/service.hairpin",
    "kube-vip.io/hwaddr",
    "kube-vip.io/ignore",
    "kube-vip.io/viphost",
    "kubernetes.digitalocean.com/load-balancer-id",
    "load-balancer.hetzner.cloud/disable-private-ingress",
    "load-balancer.hetzner.cloud/hostname",
    "load-balancer.hetzner.cloud/network-zone",
    "load-balancer.hetzner.cloud/type",
    "load-balancer.hetzner.cloud/use-private-ip",
    "metallb.io/allow-shared-ip",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/allow-shared-ip",
    "metallb.universe.tf/ip-allocated-from-pool",
    "ngrok.com/computed-url",
    "oci.oraclecloud.com/load-balancer-type",
    "service.alpha.kubernetes.io/tolerate-unready-endpoints",
    "service.beta.kubernetes.io/aws-load-balancer-ip-address-type",
    "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type",
    "service.beta.kubernetes.io/azure-deny-all-except-load-balancer-source-ranges",
    "service.beta.kubernetes.io/azure-load-balancer-resource-group",
    "service.beta.kubernetes.io/do-loadbalancer-type",
    "service.cilium.io/affinity",
    "service.cilium.io/forwarding-mode",
    "service.cilium.io/global",
    "service.cilium.io/global-sync-endpoint-slices",
    "service.cilium.io/shared",
    "service.kubernetes.io/headless",
    "service.kubernetes.io/service-proxy-name",
    "smartnat.aureacentral.com/hash",
    "smartnat.aureacentral.com/owner-kind",
    "smartnat.aureacentral.com/owner-uid",
    "smartnat.aureacentral.com/tailnet-egress",
    "smartnat.aureacentral.com/tailnet-ingress-namespaces",
    "smartnat.aureacentral.com/tailnet-pod",
];

/// Harmless with this value only.
const HARMLESS_SETTINGS: &[(&str, &str)] = &[
    ("netbird.io/expose", "false"),
    ("ovn.kubernetes.io/vpc", "ovn-cluster"),
    ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb"),
    ("service.cilium.io/proxy-delegation", "none"),
    ("service.cilium.io/type", "loadbalancer"),
    ("tailscale.com/expose", "false"),
];

/// Parts of a vendor's key that only tune, size or name a load balancer.
const TUNING: &[&str] = &[
    "access-log",
    "algorithm",
    "bandwidth",
    "cross-zone",
    "description",
    "dns-label",
    "draining",
    "health",
    "keepalive",
    "load-balancer-name",
    "loadbalancer-hostname",
    "loadbalancer-name",
    "persistence",
    "rdns",
    "resource-tags",
    "scheduler",
    "shape",
    "sharing-",
    "size-",
    "sticky",
    "strategy",
    "timeout",
    "topology-",
];

/// Whole names of the same kind, after the domain.
const TUNING_NAMES: &[&str] = &["location", "metadata", "name"];

/// Words that suggest a restriction in anybody's key.
const RESTRICTING_WORDS: &[&str] = &["acl", "acls", "allow", "blocked", "cidr", "cidrs", "denied"];
/// The same for parts of a name, however its words are joined.
const RESTRICTING_PARTS: &[&str] = &[
    "addresspool",
    "allowed",
    "allowlist",
    "blacklist",
    "blocklist",
    "deny",
    "firewall",
    "internal",
    "intranet",
    "ipfilter",
    "ippolic",
    "ippool",
    "private",
    "restrict",
    "securitygroup",
    "sourcerange",
    "srcrange",
    "whitelist",
];
/// The same for a key's domain. `internal` is not among them: many a company's domain has it.
const GUARD_WORDS: &[&str] = &["acl", "firewall", "vpn"];

/// Words of a switch that restricts nothing while it is off. A PROXY header counts as a
/// restriction: a pod that trusts one would take a forged one from any client.
const SWITCH_WORDS: &[&str] = &[
    "acl",
    "allowlist",
    "deny",
    "firewall",
    "internal",
    "intranet",
    "private",
    "proxy",
    "proxyprotocol",
    "whitelist",
];

/// Words of a key whose value says whether a load balancer is public.
const EXPOSURE_WORDS: &[&str] = &["exposure", "network", "scheme", "type", "visibility"];
const PUBLIC: &[&str] = &["external", "internet", "internet-facing", "public"];
const PRIVATE: &[&str] = &["inner", "internal", "intranet", "private"];

/// A key and its value, in lower case.
pub struct Setting {
    key: String,
    value: String,
    /// The key after its domain, with `camelCase` and `snake_case` written as `kebab-case`.
    name: String,
}

impl Setting {
    pub fn new(key: &str, value: &str) -> Self {
        let key = key.trim();
        let name = key.split_once('/').map_or(key, |(_, name)| name);
        Self {
            name: name.to_kebab_case(),
            key: key.to_ascii_lowercase(),
            value: value.trim().to_ascii_lowercase(),
        }
    }

    pub fn restricts_as_annotation(&self) -> bool {
        let is_suspect = self.suggests_restriction()
            || self.lists_prefixes()
            || (self.has_word(EXPOSURE_WORDS) && self.says_private())
            || self.says_not_public()
            || (self.is_of_balancer() && (!self.is_tuning() || self.says_private()));
        is_suspect && !self.is_harmless()
    }

    /// Labels such as `network: internal` are common, and mostly mean nothing to a load balancer.
    pub fn restricts_as_label(&self) -> bool {
        let is_suspect = self.suggests_restriction() || self.says_private();
        let is_of_vendor = self.is_in(VENDORS) && !self.is_in(LABEL_ONLY_THEIR_OWN);
        (is_of_vendor || (self.is_of_balancer() && is_suspect)) && self.restricts_as_annotation()
    }

    /// Whether the value alone hints at a private load balancer.
    pub fn says_private(&self) -> bool {
        PRIVATE.contains(&&*self.value) && !self.is_in(BYSTANDERS)
    }

    fn says_not_public(&self) -> bool {
        self.has_word(&["internet", "public"]) && values::boolean(&self.value) == Ok(false)
    }

    fn is_harmless(&self) -> bool {
        let (key, value) = (&*self.key, &*self.value);
        let says_public = PUBLIC.contains(&value) && self.has_word(EXPOSURE_WORDS);
        let is_plain_tcp = value == "tcp" && self.name.ends_with("protocol");
        self.is_in(BYSTANDERS)
            || HARMLESS_KEYS.contains(&key)
            || HARMLESS_SETTINGS.contains(&(key, value))
            || says_public
            || is_plain_tcp
            || self.is_switched_off()
    }

    /// `false` is not harmless as such: `assign-public-ip: false` keeps a load balancer private,
    /// and `disable-firewall: false` keeps it guarded.
    fn is_switched_off(&self) -> bool {
        let is_switch = match self.has_word(&["disable", "disabled"]) {
            true => !self.suggests_restriction(),
            false => self.has_word(SWITCH_WORDS) && !self.has_word(PUBLIC),
        };
        is_switch && values::boolean(&self.value) == Ok(false)
    }

    fn suggests_restriction(&self) -> bool {
        let joined = self.name.replace('-', "");
        self.has_word(RESTRICTING_WORDS)
            || RESTRICTING_PARTS.iter().any(|part| joined.contains(part))
            || words(self.domain()).any(|word| GUARD_WORDS.contains(&word))
    }

    /// Whatever its key is called, a list of prefixes is most likely one of sources.
    fn lists_prefixes(&self) -> bool {
        let is_in_prefix = |it: char| it.is_ascii_alphanumeric() || ".:/".contains(it);
        let mut parts = self.value.split(|it| !is_in_prefix(it));
        // Only at the start: tools keep copies of the whole Service in annotations.
        let first = parts.find(|part| !part.is_empty() && part.parse::<IpAddr>().is_err());
        first.is_some_and(|part| part.parse::<IpNet>().is_ok())
    }

    fn is_tuning(&self) -> bool {
        self.has_part(TUNING) || TUNING_NAMES.contains(&&*self.name)
    }

    fn is_of_balancer(&self) -> bool {
        self.is_in(VENDORS)
            || self.key.replace(['-', '_'], "").contains("loadbalancer")
            || words(&self.key).any(|word| BALANCER_WORDS.contains(&word))
    }

    fn is_in(&self, domains: &[&str]) -> bool {
        let own = self.domain();
        let mut rests = domains.iter().filter_map(|it| own.strip_suffix(it));
        rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    fn domain(&self) -> &str {
        self.key.split_once('/').map_or("", |(domain, _)| domain)
    }

    fn has_word(&self, wanted: &[&str]) -> bool {
        words(&self.name).any(|word| wanted.contains(&word))
    }

    fn has_part(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.name.contains(part))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric())
}

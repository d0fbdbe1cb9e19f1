//! The peer: the same Mappings as a ruleset that an expert would write.

use anyhow::{Context, Result};
use serde_json::Value;
use smartnat_tests::Netns;

use crate::site::{BACKEND_PORT, Family, MAPPINGS, Site};

pub fn install(node: &Netns, site: Site, inside: &str) {
    node.nft(&ruleset(site, inside));
    // A NIC would have verified the checksums. smartnat verifies none either.
    node.sysctl("net.netfilter.nf_conntrack_checksum", "0");
    node.sysctl("net.netfilter.nf_conntrack_udp_timeout", "600");
    node.sysctl("net.netfilter.nf_conntrack_udp_timeout_stream", "600");
}

pub fn denied(node: &Netns) -> Result<u64> {
    let listing: Value = serde_json::from_str(&node.run("nft --json list counters"))?;
    let mut entries = listing["nftables"].as_array().into_iter().flatten();
    entries
        .find_map(|entry| entry["counter"]["packets"].as_u64())
        .context("nft shows no counter")
}

/// An established packet meets no rule, only conntrack. A new one costs two hash lookups and one
/// comparison, whatever the number of Mappings.
fn ruleset(site: Site, inside: &str) -> String {
    let ip = if site.family == Family::V4 {
        "ip"
    } else {
        "ip6"
    };
    let transport = site.protocol.name().to_lowercase();
    let (mut chains, mut lists, mut backends) = (String::new(), Vec::new(), Vec::new());
    for mapping in 0..MAPPINGS {
        let frontend = site.frontend(mapping);
        let key = format!("{} . {}", frontend.ip(), frontend.port());
        for (i, backend) in site.backends(mapping).iter().enumerate() {
            backends.push(format!("{key} . {i} : {backend} . {BACKEND_PORT}"));
        }
        let sources = site.allowed_sources(mapping);
        if site.has_long_list(mapping) {
            // Before conntrack, so that a denied packet costs no entry.
            chains += &format!(
                "set long {{ typeof {ip} saddr; flags interval; elements = {{ {} }}; }}
                counter denied {{}}
                chain early {{
                    type filter hook prerouting priority raw;
                    {ip} daddr {} {transport} dport {} {ip} saddr != @long counter name denied drop
                }}\n",
                sources.join(", "),
                frontend.ip(),
                frontend.port(),
            );
        } else {
            let rules: String = sources
                .iter()
                .map(|s| format!("{ip} saddr {s} return; "))
                .collect();
            chains += &format!("chain sources{mapping} {{ {rules} drop; }}\n");
            lists.push(format!("{key} : jump sources{mapping}"));
        }
    }
    format!(
        "table {ip} gateway {{
            {chains}
            map lists {{
                typeof {ip} daddr . {transport} dport : verdict
                elements = {{ {} }}
            }}
            map backends {{
                typeof {ip} daddr . {transport} dport . numgen random mod 2 : {ip} daddr . {transport} dport
                elements = {{ {} }}
            }}
            chain prerouting {{
                type nat hook prerouting priority dstnat;
                {ip} daddr . {transport} dport vmap @lists
                dnat to {ip} daddr . {transport} dport . numgen random mod 2 map @backends
            }}
            chain postrouting {{
                type nat hook postrouting priority srcnat;
                oif {inside} snat to {} fully-random
            }}
        }}\n",
        lists.join(", "),
        backends.join(", "),
        site.node_inside(),
    )
}

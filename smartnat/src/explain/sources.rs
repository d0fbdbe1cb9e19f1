//! Words for a frontend's verdict on a source, with the rule that decided it.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use smartnat_common::address::{Address, Ip4};
use smartnat_common::counters::Reason;
use smartnat_common::maps;
use smartnat_common::policy::{Frontend, Source};
use smartnat_dataplane::inspect::found;

use super::report::Rule;
use super::walk::Walk;
use crate::text::show_some;

impl<A: Address> Walk<'_, A> {
    pub(super) fn say_source(
        &mut self,
        frontend: &Frontend,
        client: IpAddr,
        reason: Option<Reason>,
    ) -> Result<()> {
        if reason == Some(Reason::Withdrawn) {
            let text = "withdrawn: the object holds it, but is invalid or over capacity. \
                        `smartnat status` says which";
            self.say("Port", text);
            return Ok(());
        }
        if frontend.has(Frontend::OPEN) {
            self.say("Source", "everyone is allowed");
            return Ok(());
        }
        // A trie lookup does not return the prefix that matched, so search the whole set.
        let rules = self.rules(frontend)?;
        let matching = rules.iter().filter(|rule| rule.cidr.contains(&client));
        self.out.source_rule = matching.max_by_key(|rule| rule.cidr.prefix_len()).copied();
        let text = match (self.out.source_rule, reason) {
            (Some(Rule { cidr, .. }), None) => format!("{client} is allowed by {cidr}"),
            (Some(Rule { cidr, .. }), _) => format!("{client} is denied by the rule for {cidr}"),
            (None, _) => {
                let allowed = rules.iter().filter(|rule| rule.action == "allow");
                let text = match show_some(allowed.map(|rule| rule.cidr)).as_str() {
                    "" => "no prefix of its family is allowed".to_owned(),
                    list => format!("allowed are {list}"),
                };
                format!("{client} is not listed; {text}")
            }
        };
        self.say("Source", text);
        Ok(())
    }

    /// A source set holds only prefixes of its frontend's family.
    fn rules(&self, frontend: &Frontend) -> Result<Vec<Rule>> {
        let sources = self.maps.map(maps::SOURCES)?;
        let mut rules = Vec::new();
        for key in sources.keys() {
            let key = key?;
            if key.data().set != frontend.sources {
                continue;
            }
            let (wide, bits) = (key.data().address, key.prefix_len() - Source::SET_BITS);
            let cidr = match self.packet.source.is_ipv4() {
                true => IpNet::new(Ip4::narrow(&wide).into(), bits.saturating_sub(96) as u8),
                false => IpNet::new(wide.octets.into(), bits as u8),
            }?;
            if let Some(value) = found(sources.get(&key, 0))? {
                let action = if value.admits != 0 { "allow" } else { "deny" };
                rules.push(Rule { cidr, action });
            }
        }
        Ok(rules)
    }
}

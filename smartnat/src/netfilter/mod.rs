//! Follows a client's SYN through the host's nftables, without `nft` or `iptables`.
//!
//! Unlike a Mapping's packets, the edge's pass netfilter. The rules of `iptables-nft` are covered too.
//! A rule with a condition that cannot be judged is taken not to match.

mod expression;
mod ruleset;
mod syn;
mod xtables;

use std::fs;

use anyhow::{Context, Result};

use self::expression::{Action, Machine};
use self::ruleset::Chain;
pub use self::ruleset::Ruleset;
pub use self::syn::Syn;

/// The kernel's own limit.
const MAX_JUMPS: usize = 16;

/// What keeps a SYN from the host's sockets.
pub struct Obstacle {
    /// It is sent elsewhere, as by DNAT. Otherwise it is dropped or rejected.
    pub is_captured: bool,
    /// As `table/chain`.
    pub chain: String,
    /// No rule that might have let it pass was left unjudged.
    pub is_certain: bool,
}

struct Walk<'a> {
    ruleset: &'a Ruleset,
    syn: &'a Syn,
    is_certain: bool,
}

impl Ruleset {
    pub fn obstacle(&self, syn: &Syn) -> Result<Option<Obstacle>> {
        for base in self.inbound(syn.family()) {
            let mut walk = Walk {
                ruleset: self,
                syn,
                is_certain: true,
            };
            let ended = walk
                .follow(base, 0)
                .context("cannot read a set of nftables")?;
            let (action, chain) = ended.unwrap_or((base.policy(), base));
            if action != Action::Accept {
                return Ok(Some(Obstacle {
                    is_captured: action == Action::Capture,
                    chain: format!("{}/{}", chain.table.name, chain.name),
                    is_certain: walk.is_certain,
                }));
            }
        }
        Ok(None)
    }
}

impl<'a> Walk<'a> {
    /// The action that ends the walk and its chain, or `None` if the chain returns.
    fn follow(&mut self, chain: &'a Chain, depth: usize) -> Result<Option<(Action, &'a Chain)>> {
        for rule in &chain.rules {
            let mut machine = Machine::new(self.syn, &chain.table);
            let Some(action) = machine.run(rule)? else {
                continue;
            };
            if machine.is_doubtful {
                self.is_certain &= matches!(action, Action::Drop | Action::Capture);
                continue;
            }
            let (target, returns) = match &action {
                Action::Jump(target) => (target, true),
                Action::Goto(target) => (target, false),
                Action::Return => break,
                _ => return Ok(Some((action, chain))),
            };
            let target = self.ruleset.chain(&chain.table, target);
            let ended = match target.filter(|_| depth < MAX_JUMPS) {
                Some(target) => self.follow(target, depth + 1)?,
                None => None,
            };
            if ended.is_some() || !returns {
                return Ok(ended);
            }
        }
        Ok(None)
    }
}

impl Chain {
    fn policy(&self) -> Action {
        match self.drops_by_default {
            true => Action::Drop,
            false => Action::Accept,
        }
    }
}

/// Whether `iptables-legacy` has tables, whose rules are not read.
pub fn has_legacy_tables() -> bool {
    ["ip", "ip6"].into_iter().any(|family| {
        fs::read_to_string(format!("/proc/net/{family}_tables_names"))
            .is_ok_and(|it| !it.is_empty())
    })
}

//! What one compilation keeps for the next. It saves time and memory, and changes no result.

use super::access::RuleCache;
use super::endpoints::EndpointCache;
use super::source_union::UnionCache;

#[derive(Debug, Default)]
pub struct Cache {
    pub(super) rules: RuleCache,
    pub(super) endpoints: EndpointCache,
    pub(super) unions: UnionCache,
}

impl Cache {
    /// Call after a full compilation, which has used every entry that is still needed.
    pub(super) fn prune(&mut self) {
        self.rules.prune();
        self.endpoints.prune();
    }

    /// Call after a partial compilation, which says nothing about the entries that it did not use.
    pub(super) fn prune_unused(&mut self) {
        self.rules.prune_unshared();
        self.endpoints.prune();
    }
}

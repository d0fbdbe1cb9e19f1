//! The map reads that the decisions need.

use crate::address::Ip6;
use crate::floating::Floating;
use crate::flow::State;
use crate::node::Settings;
use crate::policy::{Backend, BackendKey, Frontend, FrontendKey, MemberKey, RangeKey, Source};
use crate::prefilter::Bit;
use crate::rule::Rule;

/// The programs implement it with helper calls, and `explain` with the pinned maps.
pub trait Lookup: Copy {
    fn settings(&self) -> Option<&Settings>;
    fn frontend(self, key: &FrontendKey) -> Option<Frontend>;
    /// The longest match among the frontends of more than one port.
    fn range(self, key: RangeKey) -> Option<Frontend>;
    fn prefilter_has(self, bit: &Bit) -> bool;
    /// The longest match in a source set.
    fn source(self, source: Source) -> Option<Rule>;
    fn backend(self, key: &BackendKey) -> Option<Backend>;
    fn member(self, key: &MemberKey) -> Option<u32>;
    /// The interface that has this address, if the host holds it.
    fn held_ifindex(self, address: &Ip6) -> Option<u32>;
    fn floating(self, address: &Ip6) -> Option<Floating>;
    /// An object's idle timeout for an established flow of this kind, in ticks.
    fn idle_timeout(self, object: u16, state: State) -> Option<u32>;
    /// How many flows an object has in the tables.
    fn flows(self, object: u16) -> Option<u32>;

    /// Whether any object of the node has this feature.
    #[inline(always)]
    fn uses(self, feature: u32) -> bool {
        self.settings()
            .is_some_and(|settings| settings.features & feature != 0)
    }

    /// The entry of a floating address whose packets this node handles.
    #[inline(always)]
    fn served(self, address: &Ip6) -> Option<Floating> {
        let entry = self
            .uses(Settings::FLOATING)
            .then(|| self.floating(address))?;
        entry.filter(|entry| entry.has(Floating::SERVED))
    }

    /// The interface of a local address: one that is served as floating, or that the host holds.
    #[inline(always)]
    fn local_ifindex(self, address: &Ip6) -> Option<u32> {
        match self.served(address) {
            Some(entry) => Some(entry.ifindex),
            None => self.held_ifindex(address),
        }
    }
}

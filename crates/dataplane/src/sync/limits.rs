//! How much the maps may hold.

/// The `--max-*` flags, and the number of object ids.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub objects: usize,
    pub frontends: usize,
    pub backends: usize,
    pub prefixes: usize,
}

/// How much of each limit is taken.
pub struct Usage {
    pub objects: usize,
    pub frontends: usize,
    pub backends: usize,
    pub prefixes: usize,
}

impl Usage {
    pub fn is_within(&self, limits: &Limits) -> bool {
        self.objects <= limits.objects
            && self.frontends <= limits.frontends
            && self.backends <= limits.backends
            && self.prefixes <= limits.prefixes
    }

    /// Whether ids or sets would run out unless garbage is collected first. The maps of the sets are
    /// twice as large as their limits.
    pub fn overflows_maps(&self, limits: &Limits) -> bool {
        self.objects > limits.objects
            || self.backends > 2 * limits.backends
            || self.prefixes > 2 * limits.prefixes
    }
}

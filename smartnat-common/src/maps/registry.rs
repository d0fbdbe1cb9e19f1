//! The one declaration of every map, program and loader global.

/// Calls `$callback!` with one row for each map:
/// `CONSTANT = "name": Kind<Key, Value>, entries, pinning;`
///
/// An array's key is its index, so it has no `Key`. `loader` in place of a number of entries means
/// that the loader must set it. The caller imports [`crate::maps::types`].
#[macro_export]
macro_rules! for_each_map {
    ($callback:ident) => {
        $callback! {
            SETTINGS = "sn_settings": Array<Settings>, 1, Always;
            FRONTENDS = "sn_frontends": Hash<FrontendKey, Frontend>, loader, Always;
            /// The frontends of more than one port.
            RANGES = "sn_ranges": LpmTrie<RangeKey, Frontend>, loader, Always;
            SOURCES = "sn_sources": LpmTrie<Source, Rule>, loader, Always;
            PREFILTER = "sn_sieve": Array<PrefilterPage>, PREFILTER_PAGES, Always;
            BACKENDS = "sn_backends": Hash<BackendKey, Backend>, loader, Always;
            /// The value is the ifindex of the route to the pod, or zero.
            MEMBERS = "sn_members": Hash<MemberKey, u32>, loader, Always;
            SLOT_PAGES = "sn_slot_pages": Hash<PageKey, SlotPage>, loader, Always;
            /// The key is a backend set.
            SLOT_BITMAPS = "sn_slot_bitmaps": Hash<u32, SlotBitmap>, loader, Always;
            BYPASSES = "sn_bypasses": Hash<Ip6, Bypass>, MAX_BYPASSES, Always;
            RETURNS = "sn_returns": Hash<Ip6, ReturnPath>, MAX_RETURN_PATHS, Always;
            /// The cluster's nodes and pod networks. A pod's replies to these may pass no program.
            INSIDERS = "sn_insiders": LpmTrie<Ip6, u32>, MAX_RETURN_PATHS, Always;
            /// Workers have it too.
            RETURN_KEY = "sn_return_key": Array<ReturnSettings>, 1, Always;
            OBJECTS = "sn_objects": Array<ObjectConfig>, OBJECT_IDS, Always;
            /// For the agent and for people. No program reads it.
            NAMES = "sn_names": Hash<u32, Name>, OBJECT_IDS, Always;
            COUNTERS = "sn_counters": PerCpuArray<Counters>, loader, Always;
            /// The counters of the ids that are past the end of `COUNTERS`.
            MORE_COUNTERS = "sn_more_counts": PerCpuHash<u32, Counters>, OBJECT_IDS, Always;
            USAGE = "sn_usage": Array<Usage>, OBJECT_IDS, Always;
            RECENT_DROPS = "sn_recent_drops": Array<RecentDrops>, OBJECT_IDS, Always;
            /// The number of flows in the IPv4 table, and in the IPv6 one.
            FILL = "sn_fill": Array<u32>, 2, Always;
            DEVICES = "sn_devices": Array<Device>, MAX_DEVICES, Always;
            /// From an ifindex to its index in `DEVICES`.
            IFINDEXES = "sn_ifindexes": Hash<u32, u32>, MAX_DEVICES, Always;
            /// From each local address to the ifindex that has it.
            ADDRESSES = "sn_addresses": Hash<Ip6, u32>, 65_536, Always;
            SNAT = "sn_snat": Array<Ip6>, (2 * MAX_SNAT_ADDRESSES), Always;
            FLOATING = "sn_floating": Hash<Ip6, Floating>, MAX_FLOATING, Always;
            FAILOVER = "sn_failover": Array<Failover>, 1, Always;
            /// From each peer to the UDP port on which its probes are reflected.
            PEERS = "sn_peers": Hash<Ip6, u32>, MAX_PEERS, Always;
            /// The edge's listening sockets: IPv4, then IPv6. A socket leaves it when it is closed.
            LISTENERS = "sn_listeners": SockMap<u64>, 2, Always;
            AFFINITY = "sn_affinity": LruHash<ClientKey, Affinity>, 65_536, Always;
            BFD = "sn_bfd": Hash<BfdKey, BfdSession>, MAX_BFD_SESSIONS, Always;
            DATAGRAMS = "sn_datagrams": LruHash<DatagramKey, Datagram>, 16_384, Always;
            /// The counter from which forwarded fragments get their IP identification.
            FRAGMENT_ID = "sn_fragment_id": Array<u32>, 1, Always;
            TRACE = "sn_trace": Array<Trace>, 1, Always;
            TRACE_BUDGET = "sn_trace_budget": PerCpuArray<TraceBudget>, 1, Always;
            /// Its size is in bytes.
            EVENTS = "sn_events": RingBuf<Event>, (1 << 20), Always;
            /// Changes of flows, for replication. Its size is in bytes.
            EXPORTS = "sn_exports": RingBuf<Export>, loader, Always;
            /// How many records found that ring full.
            EXPORTS_LOST = "sn_exports_lost": Array<u64>, 1, Always;
            FLOWS4 = "sn_flows4": MmapArray<Flow<Ip4>>, loader, Always;
            FLOWS6 = "sn_flows6": MmapArray<WideFlow>, loader, Always;
            FLOWS4_NEXT = "sn_flows4_next": MmapArray<Flow<Ip4>>, loader, WhileResizing;
            FLOWS6_NEXT = "sn_flows6_next": MmapArray<WideFlow>, loader, WhileResizing;

            /// From each of the worker's addresses to its `obstacle`.
            WORKER_ADDRESSES = "sn_return_addrs": Hash<Ip6, u32>, 65_536, OnWorkers;
            GATEWAYS = "sn_gateways": LruHash<GatewayKey, ReturnGateway>, MAX_GATEWAYS, OnWorkers;
            /// The flows that the client has confirmed and not closed.
            RETURN_FLOWS = "sn_return_flows": LruHash<ReturnKey, ReturnFlow>, loader, OnWorkers;
            /// All others. A flood or a run of short connections pushes out only these.
            RETURN_BRIEF = "sn_return_brief": LruHash<ReturnKey, ReturnFlow>, loader, OnWorkers;
            RETURN_COUNTERS = "sn_return_count": PerCpuArray<ReturnCounters>, 1, OnWorkers;

            /// Fragments that arrived before the first of their datagram.
            EARLY = "sn_early": LruHash<EarlyKey, Early>, loader, Never;
            /// Each object's GCRA state: its theoretical arrival time, in nanoseconds.
            OBJECT_RATES = "sn_object_rates": Array<u64>, OBJECT_IDS, Never;
            /// The same for each source of each object.
            SOURCE_RATES = "sn_source_rates": LruHash<ClientKey, u64>, 65_536, Never;
            /// By a neighbour's hash: the tick when a packet last went to it through the kernel.
            CONFIRMED = "sn_confirmed": Array<u32>, (1 << NEIGHBOUR_BITS), Never;
            FRONTEND_CACHE = "sn_known_fronts": PerCpuArray<[CachedFrontend; LINES]>, loader, Never;
            BACKEND_CACHE = "sn_known_backs": PerCpuArray<[CachedBackend; LINES]>, loader, Never;
            /// By the low bits of an ifindex: where in `DEVICES` it was last found.
            DEVICE_HINTS = "sn_device_hints": Array<[u16; MAX_DEVICES as usize]>, 1, Never;
            /// Scratch memory: for the packet hooks, gc, killing a flow, and evicting from a backlog
            /// for a packet and for a replica. A worker uses the first three in its own way.
            PACKET4 = "sn_packet4": PerCpuArray<Packet<Ip4>>, 5, Never;
            PACKET6 = "sn_packet6": PerCpuArray<Packet<Ip6>>, 5, Never;
            IMPORT4 = "sn_importing4": PerCpuArray<Import<Ip4>>, 1, Never;
            IMPORT6 = "sn_importing6": PerCpuArray<Import<Ip6>>, 1, Never;
            WORKSPACE = "sn_workspace": PerCpuArray<Workspace>, 1, Never;
            POOL_HINT = "sn_pool_hints": PerCpuArray<PoolHint>, POOL_HINTS, Never;
            BACKLOG = "sn_backlogs": Array<[u32; BACKLOG_PAGE as usize]>, loader, Never;
            BACKLOG_ENDS = "sn_backlog_ends": Array<BacklogEnds>, OBJECT_IDS, Never;
            /// The GCRA states for resets and ICMP errors: by object and purpose, and by a hash of
            /// those and the source.
            OBJECT_BUDGET = "sn_budgets": Array<u64>, (OBJECT_IDS * PURPOSES), Never;
            SOURCE_BUDGET = "sn_src_budgets": Array<u64>, SOURCE_BUDGETS, Never;
            /// The MTUs that routes set. `bpf_fib_lookup` reports only the locked ones.
            ROUTE_MTUS = "sn_route_mtus": LpmTrie<RouteKey, u16>, MAX_ROUTE_MTUS, Never;
        }
    };
}

/// Calls `$callback!` with `CONSTANT = name,` for each program: a NAT node's, then a worker's,
/// then the edge's, with semicolons between them.
/// [`crate::maps::program`] has them as strings.
#[macro_export]
macro_rules! for_each_program {
    ($callback:ident) => {
        $callback! {
            XDP = sn_xdp,
            TC = sn_tc,
            TC_L3 = sn_tc_bare,
            TRANSMIT = sn_transmit,
            GC = sn_tend,
            IMPORT = sn_import,
            ;
            WORKER_IN = sn_worker_in,
            WORKER_OUT = sn_worker_out,
            ;
            LOOKUP = sn_lookup,
        }
    };
}

/// Calls `$callback!` with the constants that the loader sets: `CONSTANT = [IPv4 symbol, IPv6
/// symbol],` for each pair, a semicolon, and `SYMBOL,` for each single one. [`crate::maps::global`]
/// has them as strings.
#[macro_export]
macro_rules! for_each_global {
    ($callback:ident) => {
        $callback! {
            BUCKETS = [BUCKETS4, BUCKETS6],
            NEXT_BUCKETS = [BUCKETS4_NEXT, BUCKETS6_NEXT],
            ;
            BACKLOG_PAGE_MASK,
            CACHE_PAGE_MASK,
            WEAK_ORDERING,
        }
    };
}

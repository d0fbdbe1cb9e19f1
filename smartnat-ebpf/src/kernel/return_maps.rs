//! Safe access to the maps of the return path.

use aya_ebpf::btf_maps::lpm_trie::Key;
use smartnat_common::address::Address;
use smartnat_common::maps::types::*;

use super::maps;
use super::statics::*;

/// A worker's two tables of flows.
#[derive(Clone, Copy)]
pub enum Table {
    Confirmed,
    Brief,
}

/// A worker's programs run inside each other, so each use has its own scratch memory.
#[derive(Clone, Copy)]
pub enum Use {
    Request,
    Reply,
    /// A fragment that the program has cut from a reply.
    Piece,
}

#[inline(always)]
pub fn scratch<A: Address>(purpose: Use) -> Option<&'static mut Packet<A>> {
    maps::scratch(purpose as u32)
}

#[inline(always)]
pub fn settings() -> Option<&'static ReturnSettings> {
    RETURN_KEY.get(0)
}

#[inline(always)]
pub fn path<A: Address>(pod: &A) -> Option<&'static ReturnPath> {
    // SAFETY: the kernel keeps a value that it has looked up until the program ends.
    RETURNS.get_ptr(pod.widen()).map(|path| unsafe { &*path })
}

#[inline(always)]
pub fn is_insider<A: Address>(client: &A) -> bool {
    INSIDERS.get(&Key::new(128, client.widen())).is_some()
}

/// `None` unless the address is this worker's.
#[inline(always)]
pub fn obstacle<A: Address>(address: &A) -> Option<u8> {
    // SAFETY: as in `path`.
    (WORKER_ADDRESSES.get_ptr(address.widen())).map(|obstacle| unsafe { *obstacle } as u8)
}

#[inline(always)]
pub fn gateway(key: &GatewayKey) -> Option<&'static ReturnGateway> {
    // SAFETY: as in `path`.
    GATEWAYS.get_ptr(key).map(|gateway| unsafe { &*gateway })
}

#[inline(always)]
pub fn set_gateway(key: &GatewayKey, gateway: &ReturnGateway) -> Option<()> {
    GATEWAYS.insert(key, gateway, 0).ok()
}

#[inline(always)]
pub fn counters() -> Option<&'static mut ReturnCounters> {
    maps::per_cpu(RETURN_COUNTERS.get_ptr_mut(0))
}

impl Table {
    #[inline(always)]
    pub fn get(self, key: &ReturnKey) -> Option<&'static mut ReturnFlow> {
        let flow = match self {
            Self::Confirmed => RETURN_FLOWS.get_ptr_mut(key),
            Self::Brief => RETURN_BRIEF.get_ptr_mut(key),
        };
        // SAFETY: any bytes are valid. Only `mac` and the last three fields are written in place, and
        // the next request makes up for a lost write.
        flow.map(|flow| unsafe { &mut *flow })
    }

    #[inline(always)]
    pub fn set(self, key: &ReturnKey, flow: &ReturnFlow) {
        // An LRU map makes room, so this fails only in a race. The next request tries again.
        let _ = match self {
            Self::Confirmed => RETURN_FLOWS.insert(key, flow, 0),
            Self::Brief => RETURN_BRIEF.insert(key, flow, 0),
        };
    }

    #[inline(always)]
    pub fn remove(self, key: &ReturnKey) {
        // It fails if another CPU was first.
        let _ = match self {
            Self::Confirmed => RETURN_FLOWS.remove(key),
            Self::Brief => RETURN_BRIEF.remove(key),
        };
    }
}

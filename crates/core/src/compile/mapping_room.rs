//! Whether an address has room for the entries of a Mapping that are allocated a port.

use std::net::IpAddr;
use std::ops::Range;

use smartnat_api::status::{GrantedPort, Reason};

use super::Problem;
use super::mapping_ports::Entry;
use super::pools::NamedPool;
use super::port_allocator::PortAllocator;
use crate::plan::Protocol;

/// What the entries need of a pool's `ports`. An unused address always has it.
pub struct Room(Vec<Need>);

struct Need {
    protocol: Protocol,
    count: usize,
    /// The pool's ports, without the Mapping's own fixed ones.
    among: Vec<Range<u32>>,
}

impl Room {
    /// An error if not even an unused address has room. Which address `any` is makes no difference.
    pub fn new(pool: NamedPool, entries: &[Entry], any: IpAddr) -> Result<Self, Problem> {
        let (first, last) = (*pool.spec.ports.start(), *pool.spec.ports.end());
        let needs = [Protocol::Tcp, Protocol::Udp].into_iter().map(|protocol| {
            let requests = entries.iter().filter(|it| it.is_allocatable());
            let count = (requests.filter(|it| it.request(any).protocol == protocol)).count();
            let fixed = entries
                .iter()
                .filter_map(|it| Some(it.fixed(any)?.listener()));
            let fixed = fixed.filter(|it| it.protocol == protocol);
            let fixed = fixed.map(|it| span(it.port, it.last_port));
            let among = without(span(first, last), fixed.collect());
            let left: usize = among.iter().map(Range::len).sum();
            if left < count {
                let message = format!(
                    "spec.ports: AddressPool {} allocates from {first}-{last}, where the fixed \
                     ports leave {left} for the {count} {protocol} entries without a port; give \
                     those a port, or have the pool given more ports",
                    pool.name
                );
                return Err(Problem::new(Reason::PoolExhausted, message));
            }
            Ok(Need {
                protocol,
                count,
                among,
            })
        });
        needs.collect::<Result<_, _>>().map(Self)
    }

    pub fn is_free(&self, address: IpAddr, allocator: &PortAllocator) -> bool {
        self.0.iter().all(|need| {
            let ports = need.among.iter().cloned().flatten();
            let ports = ports.map(|it| GrantedPort::new(address, need.protocol, it as u16, 0));
            let free = ports.filter(|it| allocator.is_free(it.listener()));
            free.take(need.count).count() == need.count
        })
    }
}

fn span(first: u16, last: u16) -> Range<u32> {
    first.into()..u32::from(last) + 1
}

/// The parts of `all` that no hole covers. Some may be empty.
fn without(mut all: Range<u32>, mut holes: Vec<Range<u32>>) -> Vec<Range<u32>> {
    holes.sort_unstable_by_key(|it| it.start);
    let mut parts = Vec::new();
    for hole in holes {
        parts.push(all.start..hole.start.min(all.end));
        all.start = all.start.max(hole.end);
    }
    parts.push(all);
    parts
}

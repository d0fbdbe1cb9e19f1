//! Finds the flows that can move to another node, in steps of a few milliseconds.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use bytemuck::Zeroable;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::clock;
use smartnat_common::decision::evict::SHORTEST_STREAM;
use smartnat_common::decision::replica::can_move;
use smartnat_common::flow::{Flow, State, flag, phase};
use smartnat_common::hash::Secret;
use smartnat_common::lifecycle::RESETS;
use smartnat_common::maps::{self, FLOWS};
use smartnat_common::replica::{self, Replica, direction};

use crate::clock::Now;
use crate::inspect::table::{Direction, Table};
use crate::inspect::{Maps, found};

const SLOTS_PER_STEP: usize = 1 << 16;
/// More handshakes than this are a flood, which must not hold up a drain.
const MOST_HANDSHAKES: u32 = 1 << 16;

/// Which flows a scan finds. Without [`Scope::REPLICAS`], only those that this node carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope(u8);

pub struct Scan {
    v4: Option<Table<Ip4>>,
    v6: Option<Table<Ip6>>,
    next_slot: usize,
    filter: Filter,
}

struct Filter {
    scope: Scope,
    secret: Secret,
    floating: maps::handle::FLOATING,
    /// Whether each address that has come up is floating.
    known: HashMap<Ip6, bool, foldhash::fast::FixedState>,
    handshakes: u32,
}

impl Scope {
    pub const NOTHING: Self = Self(0);
    pub const CONFIRMED: Self = Self(1);
    /// One-way UDP streams.
    pub const STREAMS: Self = Self(1 << 1);
    /// The other unconfirmed flows.
    pub const HANDSHAKES: Self = Self(1 << 2);
    pub const CLOSED: Self = Self(1 << 3);
    /// Also the flows of those kinds that other nodes carry, or carried.
    pub const REPLICAS: Self = Self(1 << 4);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl Scan {
    pub fn start(pin_dir: &Path, scope: Scope) -> Result<Self> {
        fn open<A: Address>(maps: &Maps, fill: [u32; 2]) -> Result<Option<Table<A>>> {
            let family = usize::from(A::V6);
            let pin = maps.pins.map_path(FLOWS[family].name);
            (fill[family] != 0)
                .then(|| Table::open(&pin, 1.0))
                .transpose()
        }
        let maps = Maps::open(pin_dir)?;
        let fill = maps.fill()?;
        Ok(Self {
            v4: open(&maps, fill)?,
            v6: open(&maps, fill)?,
            next_slot: 0,
            filter: Filter {
                scope,
                secret: maps.settings()?.secret,
                floating: maps.map(maps::FLOATING)?,
                known: HashMap::default(),
                handshakes: 0,
            },
        })
    }

    pub fn is_done(&self) -> bool {
        self.v4.is_none() && self.v6.is_none()
    }

    /// The next flows: at most `most`, and perhaps none.
    pub fn step(&mut self, most: usize) -> Result<Vec<Replica>> {
        if self.v4.is_some() {
            self.filter.step(&mut self.v4, &mut self.next_slot, most)
        } else {
            self.filter.step(&mut self.v6, &mut self.next_slot, most)
        }
    }
}

impl Filter {
    /// Closes the table at its end.
    fn step<A: Address>(
        &mut self,
        open: &mut Option<Table<A>>,
        next_slot: &mut usize,
        most: usize,
    ) -> Result<Vec<Replica>> {
        let mut replicas = Vec::new();
        let Some(table) = open else {
            return Ok(replicas);
        };
        let now = Now::read()?.tick();
        let end = table.slots().min(*next_slot + SLOTS_PER_STEP);
        while *next_slot < end && replicas.len() < most {
            if let Some(original) = table.entry(*next_slot, Direction::Original) {
                replicas.extend(self.select(table, &original, now));
            }
            *next_slot += 1;
        }
        if *next_slot == table.slots() {
            (*open, *next_slot) = (None, 0);
        }
        Ok(replicas)
    }

    fn select<A: Address>(
        &mut self,
        table: &Table<A>,
        original: &Flow<A>,
        now: u32,
    ) -> Option<Replica> {
        // Finding the reply entry costs a cache miss, so rule out by the state first.
        let possible = [false, true].map(|has_run_on| class(original.state, has_run_on));
        if !(possible.iter().flatten()).any(|&class| self.scope.covers(class))
            || !can_move(original, |address| self.is_floating(address.widen()))
        {
            return None;
        }
        let reply = table.reply_of(original, &self.secret)?;
        // A periodic scan gives only the deadlines that this node's packets have set, or an idle
        // flow's deadline could go round between nodes.
        let counted = match self.scope.covers(Scope::REPLICAS) {
            true => direction::ORIGINAL | direction::REPLY,
            false => replica::carried(original, &reply),
        };
        let entries = [(direction::ORIGINAL, original), (direction::REPLY, &reply)];
        let expires = (entries.iter().filter(|(side, _)| counted & side != 0))
            .map(|(_, entry)| entry.expires)
            .max_by_key(|&expires| clock::remaining(expires, now))
            .filter(|&expires| clock::remaining(expires, now) >= 0)?;

        let has_run_on = clock::remaining(expires, original.ack) >= SHORTEST_STREAM.cast_signed();
        let class = class(original.state, has_run_on).filter(|&it| self.scope.covers(it))?;
        if class == Scope::HANDSHAKES {
            self.handshakes += 1;
            if self.handshakes > MOST_HANDSHAKES {
                return None;
            }
        }
        let mut replica = Replica::zeroed();
        replica.describe(original, &reply, expires);
        Some(replica)
    }

    /// If the map cannot be read, the flow is sent, and the importer judges it.
    fn is_floating(&mut self, address: Ip6) -> bool {
        let look_up = || !matches!(found(self.floating.get(&address, 0)), Ok(None));
        *self.known.entry(address).or_insert_with(look_up)
    }
}

/// `None` for a handshake that was refused or reset.
fn class(state: State, has_run_on: bool) -> Option<Scope> {
    match state.phase {
        phase::ESTABLISHED => Some(Scope::CONFIRMED),
        phase::CLOSED => (state.flags & RESETS != RESETS).then_some(Scope::CLOSED),
        _ if has_run_on && !state.has(flag::TCP) => Some(Scope::STREAMS),
        _ => Some(Scope::HANDSHAKES),
    }
}

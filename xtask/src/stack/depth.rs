//! Computes how much stack one function uses.
//!
//! The verifier takes the lowest offset from r10 that is read or written, by the function itself or
//! through a pointer that it hands to another. This follows every pointer derived from r10 along
//! all branches, also through spills, and counts what it points to as used.
//!
//! It assumes that a frame address is r10 plus a constant, as LLVM emits it, and that an index in a
//! register only leads upward. The `vm` suite loads the programs, so the real verifier checks too.

use std::collections::BTreeMap;

pub const LOAD_WIDE: u8 = 0x18;
pub const CALL: u8 = 0x85;
pub const MOVE_REGISTER: u8 = 0xbf;
pub const ADD_IMMEDIATE: u8 = 0x07;
const SUBTRACT_IMMEDIATE: u8 = 0x17;
const ADD_REGISTER: u8 = 0x0f;
pub const LOAD_64: u8 = 0x79;
pub const STORE_64: u8 = 0x7b;
const JUMP: u8 = 0x05;
const LONG_JUMP: u8 = 0x06;
const EXIT: u8 = 0x95;

/// An opcode's lowest three bits.
mod class {
    pub const LOAD: u8 = 1;
    pub const STORE_IMMEDIATE: u8 = 2;
    pub const STORE: u8 = 3;
    pub const JUMP: u8 = 5;
    pub const JUMP_32: u8 = 6;
}

const FRAME_POINTER: u8 = 10;
/// Twice what any kernel allows. It ends the analysis of a loop that walks down the stack.
const FLOOR: i32 = -1024;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub code: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub immediate: i32,
}

impl Instruction {
    pub fn decode(&[code, registers, o0, o1, i0, i1, i2, i3]: &[u8; 8]) -> Self {
        Self {
            code,
            dst: registers & 0xf,
            src: registers >> 4,
            offset: i16::from_le_bytes([o0, o1]),
            immediate: i32::from_le_bytes([i0, i1, i2, i3]),
        }
    }

    /// The instructions that can run next, relative to this one.
    fn successors(self) -> Vec<isize> {
        match (self.code, self.code & 7) {
            (EXIT, _) => vec![],
            (LOAD_WIDE, _) => vec![2],
            (CALL, _) => vec![1],
            (JUMP, _) => vec![1 + isize::from(self.offset)],
            (LONG_JUMP, _) => vec![1 + self.immediate as isize],
            (_, class::JUMP | class::JUMP_32) => vec![1, 1 + isize::from(self.offset)],
            _ => vec![1],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Register(u8),
    Spill(i32),
}

/// The places that may hold a pointer into the stack, each with its lowest offset from r10.
type Pointers = BTreeMap<Place, i32>;

pub fn of(code: &[Instruction]) -> u32 {
    let mut known: Vec<Option<Pointers>> = vec![None; code.len()];
    let mut pending = vec![(0, Pointers::from([(Place::Register(FRAME_POINTER), 0)]))];
    let mut lowest = 0;
    while let Some((index, mut pointers)) = pending.pop() {
        let Some(before) = known.get_mut(index) else {
            continue;
        };
        for (&place, &offset) in before.iter().flatten() {
            let merged = pointers.entry(place).or_insert(offset);
            *merged = offset.min(*merged);
        }
        if before.as_ref() == Some(&pointers) {
            continue;
        }
        *before = Some(pointers.clone());
        lowest = lowest.min(step(code[index], &mut pointers).unwrap_or(0));
        for next in code[index].successors() {
            pending.push((index.wrapping_add_signed(next), pointers.clone()));
        }
    }
    lowest.unsigned_abs()
}

/// Applies one instruction, and returns the stack offset that it accesses or computes.
fn step(instruction: Instruction, pointers: &mut Pointers) -> Option<i32> {
    let [dst, src] = [instruction.dst, instruction.src].map(Place::Register);
    let [in_dst, in_src] = [dst, src].map(|place| pointers.get(&place).copied());
    let plus = |base: Option<i32>, amount: i32| Some(base?.saturating_add(amount).max(FLOOR));
    let (place, value, used) = match (instruction.code, instruction.code & 7) {
        (CALL, _) => {
            pointers.retain(|place, _| !matches!(place, Place::Register(..6)));
            return None;
        }
        (_, class::JUMP | class::JUMP_32) => return None,
        (code, class::LOAD) => {
            let at = plus(in_src, instruction.offset.into());
            let spilled = at.and_then(|at| pointers.get(&Place::Spill(at)).copied());
            (dst, spilled.filter(|_| code == LOAD_64), at)
        }
        (code, class::STORE | class::STORE_IMMEDIATE) => {
            let at = plus(in_dst, instruction.offset.into())?;
            let value = in_src.filter(|_| code == STORE_64);
            (Place::Spill(at), value, Some(at))
        }
        (code, _) => {
            let value = match code {
                MOVE_REGISTER => in_src,
                ADD_IMMEDIATE => plus(in_dst, instruction.immediate),
                SUBTRACT_IMMEDIATE => plus(in_dst, instruction.immediate.saturating_neg()),
                // An index only leads up from the start of its array.
                ADD_REGISTER => in_dst.or(in_src),
                _ => None,
            };
            (dst, value, value)
        }
    };
    match value {
        Some(offset) => pointers.insert(place, offset),
        None => pointers.remove(&place),
    };
    used
}

//! Budgets the committed programs' stack, call depth and size, without loading them.
//!
//! Linux 6.1 allows 512 bytes of stack over a chain of at most eight frames, and rounds each frame
//! up to 32 bytes. Later kernels are more lenient, so a program that loads there proves nothing.
//! The budget leaves room for the next feature. The lab test `packets::verifier` budgets the
//! instructions that the verifier processes.

mod depth;
mod functions;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use self::functions::Function;
use crate::ebpf::COMMITTED;
use crate::shell::root;

const MAX_BYTES: u32 = 448;
const MAX_FRAMES: usize = 6;
/// Of one program, with every function that it can call.
const MAX_INSTRUCTIONS: usize = 35_000;
const FRAME_ALIGNMENT: u32 = 32;

/// Prints each program's deepest chain of calls, and fails if any is over the budget.
pub fn check() -> Result<()> {
    judge(&functions::read(&fs::read(root().join(COMMITTED))?)?)
}

fn judge(functions: &[Function]) -> Result<()> {
    let programs: Vec<_> = (0..functions.len())
        .filter(|&index| functions[index].is_program)
        .collect();
    ensure!(!programs.is_empty(), "the object has no programs");
    let mut excesses = Vec::new();
    for program in programs {
        let name = &functions[program].name;
        let mut cost = Cost::default();
        cost.visit(functions, program, &mut Chain::default())?;
        let (bytes, frames) = (cost.deepest.bytes(), cost.longest.0.len());
        let instructions = cost.instructions;
        println!("{name}: {bytes} bytes, {frames} frames, {instructions} instructions");
        println!("  {}", cost.deepest.show());
        if cost.deepest.0.len() < frames {
            println!("  {}", cost.longest.show());
        }
        for (used, most, unit) in [
            (bytes as usize, MAX_BYTES as usize, "bytes of stack"),
            (frames, MAX_FRAMES, "frames"),
            (instructions, MAX_INSTRUCTIONS, "instructions"),
        ] {
            if used > most {
                excesses.push(format!("{name} has {used} {unit}, and may have {most}"));
            }
        }
    }
    ensure!(excesses.is_empty(), excesses.join("; "));
    Ok(())
}

/// Nested calls: each function's name and its rounded frame.
#[derive(Clone, Default)]
struct Chain<'a>(Vec<(&'a str, u32)>);

impl Chain<'_> {
    fn bytes(&self) -> u32 {
        self.0.iter().map(|(_, bytes)| bytes).sum()
    }

    fn show(&self) -> String {
        let frames = self.0.iter().map(|(name, bytes)| format!("{name} {bytes}"));
        frames.collect::<Vec<_>>().join(" > ")
    }
}

#[derive(Default)]
struct Cost<'a> {
    /// The chain with the most bytes, and the one with the most frames.
    deepest: Chain<'a>,
    longest: Chain<'a>,
    reached: BTreeSet<usize>,
    instructions: usize,
}

impl<'a> Cost<'a> {
    fn visit(&mut self, all: &'a [Function], index: usize, chain: &mut Chain<'a>) -> Result<()> {
        let function = &all[index];
        let is_new = chain.0.iter().all(|(name, _)| *name != function.name);
        ensure!(is_new, "{} is recursive", function.name);
        if self.reached.insert(index) {
            self.instructions += function.instructions;
        }
        let frame = function.stack.max(1).next_multiple_of(FRAME_ALIGNMENT);
        chain.0.push((&function.name, frame));
        if (chain.bytes(), chain.0.len()) > (self.deepest.bytes(), self.deepest.0.len()) {
            self.deepest = chain.clone();
        }
        if chain.0.len() > self.longest.0.len() {
            self.longest = chain.clone();
        }
        for &callee in &function.callees {
            self.visit(all, callee, chain)?;
        }
        chain.0.pop();
        Ok(())
    }
}

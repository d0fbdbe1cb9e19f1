//! Reads an object's functions, and which of them call which.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use object::{
    File, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind,
};

use super::depth::{self, CALL, Instruction, LOAD_WIDE};

/// A call's source register says this if it calls a function, and not a helper.
const PSEUDO_CALL: u8 = 1;

pub struct Function {
    pub name: String,
    pub is_program: bool,
    /// In bytes, not rounded.
    pub stack: u32,
    pub instructions: usize,
    /// By index. A callback counts as called by the function that takes its address.
    pub callees: BTreeSet<usize>,
}

pub fn read(object: &[u8]) -> Result<Vec<Function>> {
    let file = File::parse(object)?;
    let mut symbols = Vec::new();
    for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text) {
        let section = symbol.section_index().context("an undefined function")?;
        symbols.push((file.section_by_index(section)?, symbol));
    }
    let index_at = |section: SectionIndex, address: i64| {
        let mut places = symbols
            .iter()
            .map(|(it, symbol)| (it.index(), symbol.address()));
        places.position(|place| place == (section, address.cast_unsigned()))
    };

    let mut functions = Vec::new();
    for (section, symbol) in &symbols {
        let name = symbol.name()?;
        let bytes = section.data_range(symbol.address(), symbol.size())?;
        let (code, _) = bytes.context("a function outside its section")?.as_chunks();
        let code: Vec<_> = code.iter().map(Instruction::decode).collect();
        let relocations: BTreeMap<_, _> = section.relocations().collect();

        let mut callees = BTreeSet::new();
        for (address, instruction) in (symbol.address()..).step_by(8).zip(&code) {
            let (target, base) = match relocations.get(&address).map(|it| it.target()) {
                Some(RelocationTarget::Symbol(target)) => {
                    let target = file.symbol_by_index(target)?;
                    (target.section_index(), target.address())
                }
                _ if instruction.code == CALL => (Some(section.index()), address),
                _ => continue,
            };
            let callee = |offset| index_at(target?, base.cast_signed() + offset);
            let immediate = i64::from(instruction.immediate);
            if instruction.code == LOAD_WIDE {
                callees.extend(callee(immediate));
            } else if instruction.code == CALL && instruction.src == PSEUDO_CALL {
                match callee(8 * (immediate + 1)) {
                    Some(callee) => callees.insert(callee),
                    None => bail!("{name} calls something that is not a function"),
                };
            }
        }
        functions.push(Function {
            name: name.to_owned(),
            is_program: section.name()? != ".text",
            stack: depth::of(&code),
            instructions: code.len(),
            callees,
        });
    }
    Ok(functions)
}

use object::write::{Object, Relocation, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};

use super::depth::{ADD_IMMEDIATE, CALL, LOAD_64, LOAD_WIDE, MOVE_REGISTER, STORE_64};
use super::*;

type Code = Vec<[u8; 8]>;

const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];
const MOVE_IMMEDIATE: u8 = 0xb7;
const JUMP_IF_EQUAL: u8 = 0x15;

fn op(code: u8, dst: u8, src: u8, offset: i16, immediate: i32) -> [u8; 8] {
    let ([o0, o1], [i0, i1, i2, i3]) = (offset.to_le_bytes(), immediate.to_le_bytes());
    [code, src << 4 | dst, o0, o1, i0, i1, i2, i3]
}

fn call() -> Code {
    vec![op(CALL, 0, 1, 0, -1)]
}

/// An object with one program. Each function starts with `link`, which refers to the next one.
fn chain(link: &Code, bodies: &[Code]) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::Bpf, Endianness::Little);
    let [program, text] =
        ["xdp", ".text"].map(|name| object.add_section(vec![], name.into(), SectionKind::Text));
    let mut next = None;
    for (index, body) in bodies.iter().enumerate().rev() {
        let section = if index == 0 { program } else { text };
        let link = link.iter().filter(|_| next.is_some());
        let code: Vec<_> = link.chain(body).chain([&EXIT]).flatten().copied().collect();
        let offset = object.append_section_data(section, &code, 8);
        if let Some(symbol) = next {
            let r_type = match code[0] {
                CALL => elf::R_BPF_64_32,
                _ => elf::R_BPF_64_64,
            };
            let relocation = Relocation {
                offset,
                symbol,
                addend: 0,
                flags: RelocationFlags::Elf { r_type },
            };
            object.add_relocation(section, relocation).unwrap();
        }
        next = Some(object.add_symbol(Symbol {
            name: format!("f{index}").into(),
            value: offset,
            size: code.len() as u64,
            kind: SymbolKind::Text,
            scope: SymbolScope::Linkage,
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        }));
    }
    object.write().unwrap()
}

fn frames(sizes: &[i16]) -> Vec<Code> {
    let frame = |size: &i16| vec![op(STORE_64, 10, 1, -size, 0)];
    sizes.iter().map(frame).collect()
}

fn excess(link: &Code, bodies: &[Code]) -> String {
    let verdict = judge(&functions::read(&chain(link, bodies)).unwrap());
    verdict.map_or_else(|error| error.to_string(), |()| String::new())
}

#[test]
fn frames_are_rounded_up_and_summed() {
    assert_eq!(excess(&call(), &frames(&[256, 160, 0])), "");
    assert_eq!(
        excess(&call(), &frames(&[256, 136, 8, 0])),
        "f0 has 480 bytes of stack, and may have 448"
    );
}

#[test]
fn a_seventh_frame_fails_also_as_a_callback() {
    let callback = vec![op(LOAD_WIDE, 2, 0, 0, 0), [0; 8]];
    for link in [call(), callback] {
        assert_eq!(excess(&link, &frames(&[8; 6])), "");
        assert_eq!(
            excess(&link, &frames(&[8; 7])),
            "f0 has 7 frames, and may have 6"
        );
    }
}

#[test]
fn callees_count_toward_a_programs_size() {
    let half = vec![op(MOVE_IMMEDIATE, 0, 0, 0, 0); MAX_INSTRUCTIONS / 2];
    assert_eq!(excess(&call(), std::slice::from_ref(&half)), "");
    assert!(excess(&call(), &[half.clone(), half]).contains("instructions"));
}

#[test]
fn pointers_into_the_stack_are_followed() {
    let stack =
        |code: &[[u8; 8]]| functions::read(&chain(&call(), &[code.into()])).unwrap()[0].stack;
    let derive = [
        op(MOVE_REGISTER, 1, 10, 0, 0),
        op(ADD_IMMEDIATE, 1, 0, 0, -40),
    ];
    let after = |rest: &[[u8; 8]]| stack(&[&derive, rest].concat());
    let (forget, store) = (op(MOVE_IMMEDIATE, 1, 0, 0, 0), op(STORE_64, 1, 0, -24, 0));
    assert_eq!(after(&[]), 40);
    assert_eq!(after(&[store]), 64);
    assert_eq!(after(&[forget, store]), 40);
    assert_eq!(after(&[op(JUMP_IF_EQUAL, 0, 0, 1, 0), forget, store]), 64);
    let (spill, fill) = (op(STORE_64, 10, 1, -8, 0), op(LOAD_64, 1, 10, -8, 0));
    assert_eq!(after(&[spill, forget, fill, store]), 64);
}

#[test]
fn the_committed_object_is_within_the_budget() {
    check().unwrap();
}

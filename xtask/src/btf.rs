//! Adjusts an object's BTF, which decides how bpftool prints the maps.

use anyhow::{Context, Result, bail, ensure};
use object::elf::SectionHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, pod};

/// Fields of pinned maps that users know by another name than the Rust code does:
/// the struct, the Rust name and the released name.
const RELEASED_NAMES: [(&str, &str, &str); 3] = [
    ("Flow", "occupied", "residents"),
    ("Flow", "cookie", "stamp"),
    ("Frontend", "prefilter", "sieve"),
];

/// The magic number, version 1, no flags, a header of 24 bytes, and the types right after it.
const HEADER_START: [u8; 12] = [0x9f, 0xeb, 1, 0, 24, 0, 0, 0, 0, 0, 0, 0];
const HEADER_WORDS: usize = 6;
const STRINGS_OFFSET: usize = 4;
const STRINGS_LENGTH: usize = 5;

const KIND_INT: u32 = 1;
const KIND_STRUCT: u32 = 4;
const SIGNED: u32 = 1 << 24;
const CHAR: u32 = 2 << 24;

/// The contents of a `.BTF` section.
pub struct Btf {
    /// The header and the types.
    words: Vec<u32>,
    strings: Vec<u8>,
}

/// A type's record: its name, kind and size in three words, and then what its kind adds.
struct Record {
    start: usize,
    kind: u32,
    members: usize,
}

/// Appends the changed section to the file, and points its header there. objcopy later drops the
/// old bytes. Its own `--update-section` corrupts the header of the section's relocations.
pub fn edit(object: &mut Vec<u8>, change: impl FnOnce(&mut Btf) -> Result<()>) -> Result<()> {
    let file = ElfFile64::<LE>::parse(object.as_slice())?;
    let section = file.section_by_name(".BTF");
    let section = section.context("the object has no BTF")?;
    let mut btf = Btf::parse(section.data()?)?;
    change(&mut btf)?;
    let bytes = btf.into_bytes();

    let mut header = *section.elf_section_header();
    header.sh_offset.set(LE, object.len() as u64);
    header.sh_size.set(LE, bytes.len() as u64);
    let size = size_of::<SectionHeader64<LE>>();
    let at = file.elf_header().e_shoff(LE) as usize + section.index().0 * size;
    object[at..at + size].copy_from_slice(pod::bytes_of(&header));
    object.extend(bytes);
    Ok(())
}

impl Btf {
    fn parse(section: &[u8]) -> Result<Self> {
        ensure!(section.starts_with(&HEADER_START), "unknown BTF header");
        let (words, _) = section.as_chunks();
        let mut words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
        let offset = words.get(STRINGS_OFFSET).context("the BTF is cut short")?;
        words.truncate(HEADER_WORDS + *offset as usize / 4);
        let strings = section[4 * words.len()..].to_vec();
        Ok(Self { words, strings })
    }

    fn into_bytes(mut self) -> Vec<u8> {
        self.words[STRINGS_LENGTH] = self.strings.len() as u32;
        let words = self.words.into_iter().flat_map(u32::to_le_bytes);
        words.chain(self.strings).collect()
    }

    /// Makes bpftool print `[i8; N]` as text. Rust has no type that the compiler describes that
    /// way.
    pub fn mark_characters(&mut self) -> Result<()> {
        for record in self.records()? {
            if record.kind == KIND_INT && self.name(record.start) == "i8" {
                let encoding = &mut self.words[record.start + 3];
                *encoding = *encoding & !SIGNED | CHAR;
            }
        }
        Ok(())
    }

    pub fn restore_released_names(&mut self) -> Result<()> {
        let mut structs = self.records()?;
        structs.retain(|record| record.kind == KIND_STRUCT);
        for (owner, field, released) in RELEASED_NAMES {
            // bpf-linker spells the `<` of a generic type as `_3C_`.
            let is_owner = |it: &&Record| self.name(it.start).split("_3C_").next() == Some(owner);
            let members: Vec<_> = (structs.iter().filter(is_owner))
                .flat_map(|it| (1..=it.members).map(|member| it.start + 3 * member))
                .filter(|&member| self.name(member) == field)
                .collect();
            ensure!(!members.is_empty(), "the BTF has no field {owner}.{field}");
            for member in members {
                self.words[member] = self.strings.len() as u32;
            }
            self.strings.extend(released.bytes().chain([0]));
        }
        Ok(())
    }

    /// The string that the word at `index` refers to.
    fn name(&self, index: usize) -> &str {
        let rest = self.strings.get(self.words[index] as usize..);
        let name = rest.and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
        name.and_then(|name| name.to_str().ok()).unwrap_or("")
    }

    fn records(&self) -> Result<Vec<Record>> {
        let (mut records, mut start) = (Vec::new(), HEADER_WORDS);
        while let Some(info) = self.words.get(start + 1) {
            let (kind, members) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            // The kinds are those of linux/btf.h.
            let extra_words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * members,
                4 | 5 | 15 | 19 => 3 * members,
                _ => bail!("unknown BTF kind {kind}"),
            };
            records.push(Record {
                start,
                kind,
                members,
            });
            start += 3 + extra_words;
        }
        Ok(records)
    }
}

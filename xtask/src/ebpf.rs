//! Builds eBPF objects whose bytes do not depend on the machine or the folder.

use std::env;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::btf;
use crate::setup::bpf::Toolchain;
use crate::shell::{Run, cargo, root, say, target_dir};

pub const DATAPLANE: &str = "smartnat-ebpf";
pub const BENCH: &str = "smartnat-bench-ebpf";
/// Every package that builds only for BPF.
pub const PACKAGES: [&str; 2] = [DATAPLANE, BENCH];

pub const COMMITTED: &str = "crates/dataplane/src/smartnat.bpf.o";
const TARGET: &str = "bpfel-unknown-none";

/// Rebuilds the object that the `smartnat` crate embeds.
pub fn write(toolchain: &Toolchain) -> Result<()> {
    let object = fs::read(build(toolchain, DATAPLANE)?)?;
    // An untouched file spares a rebuild of the agent.
    if is_committed(&object) {
        say(format!("{COMMITTED} is up to date"));
    } else {
        fs::write(root().join(COMMITTED), &object)?;
        say(format!("wrote {COMMITTED} ({} bytes)", object.len()));
    }
    Ok(())
}

pub fn check(toolchain: &Toolchain) -> Result<()> {
    ensure!(
        is_committed(&fs::read(build(toolchain, DATAPLANE)?)?),
        "{COMMITTED} is not what its source builds; run `cargo xtask build-ebpf` and commit it"
    );
    Ok(())
}

/// Returns the path of the object, which has BTF and no DWARF.
pub fn build(toolchain: &Toolchain, package: &str) -> Result<PathBuf> {
    cargo_for_bpf(toolchain, "build", package)?.run()?;
    let linked = target_dir()?.join(format!("bpf/{TARGET}/ebpf/{package}"));
    let object = linked.with_extension("o");
    let mut bytes = fs::read(&linked)?;
    btf::edit(&mut bytes, |btf| {
        btf.mark_characters()?;
        if package == DATAPLANE {
            btf.restore_released_names()?;
        }
        Ok(())
    })?;
    fs::write(&object, bytes)?;
    let mut strip = toolchain.objcopy();
    strip.arg("--strip-debug").arg(&object).run()?;
    Ok(object)
}

pub fn cargo_for_bpf(toolchain: &Toolchain, verb: &str, package: &str) -> Result<Command> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.context("set CARGO_HOME")?.join("registry/src");

    // The last match wins, so folders that may lie inside others come later.
    let mut prefixes = vec![(root().to_owned(), "")];
    for registry in fs::read_dir(registries).into_iter().flatten() {
        prefixes.push((registry?.path(), "/crates"));
    }
    prefixes.push((toolchain.rust_src.clone(), "/rust"));
    prefixes.push((fs::canonicalize(&toolchain.rust_src)?, "/rust"));

    let fixed = [
        // One object serves both architectures: the programs read no registers.
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        // Otherwise a short copy becomes a call that moves one byte at a time.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        "-Ctarget-cpu=v3",
    ];
    let remaps = prefixes
        .iter()
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let flags: Vec<_> = fixed.map(String::from).into_iter().chain(remaps).collect();

    let mut cargo = cargo(&format!(
        "{verb} --package {package} --profile ebpf --target {TARGET}"
    ));
    cargo.arg("-Zbuild-std=core").env("RUSTC_BOOTSTRAP", "1");
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &toolchain.linker);
    cargo.env_remove("CARGO_INCREMENTAL");
    // RUSTC_BOOTSTRAP reruns build scripts, so sharing a folder would spoil the host's cache.
    cargo.arg("--target-dir").arg(target_dir()?.join("bpf"));
    Ok(cargo)
}

fn is_committed(object: &[u8]) -> bool {
    fs::read(root().join(COMMITTED)).is_ok_and(|committed| committed == object)
}

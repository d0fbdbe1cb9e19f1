//! Checks the rules of the architecture that the compiler does not.

mod crates;
mod imports;
mod map_names;
mod modules;
mod source;

use anyhow::{Result, ensure};

use self::crates::Workspace;

pub fn check() -> Result<()> {
    let workspace = Workspace::read()?;
    let mut problems = workspace.forbidden_edges();
    problems.extend(crates::impure_dependencies()?);
    for root in workspace.source_roots() {
        let files = source::read_tree(&root)?;
        problems.extend(modules::cycles(&files));
        problems.extend(files.iter().flat_map(map_names::find));
    }
    ensure!(problems.is_empty(), "\n{}", problems.join("\n"));
    Ok(())
}

//! The linter of GitHub workflows.

use anyhow::Result;

use super::download::{self, Tool};

const VERSION: &str = "1.7.12";

pub fn ensure() -> Result<()> {
    let release = format!("https://github.com/rhysd/actionlint/releases/download/v{VERSION}");
    let arch = download::go_arch()?;
    Tool {
        program: "actionlint",
        version_flags: &["--version"],
        // An older one may not know the syntax that the workflows use.
        version_prefix: VERSION,
        conda: format!("actionlint={VERSION}"),
        archive: format!("{release}/actionlint_{VERSION}_linux_{arch}.tar.gz"),
        checksums: format!("{release}/actionlint_{VERSION}_checksums.txt"),
        member: "actionlint".into(),
    }
    .ensure()
}

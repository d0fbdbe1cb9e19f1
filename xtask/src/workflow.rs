//! Checks the GitHub workflows.

use anyhow::Result;

use crate::setup::{actionlint, packages};
use crate::shell::{Run, command};

pub fn check() -> Result<()> {
    // actionlint checks the workflows' scripts only if it finds shellcheck.
    packages::ensure(packages::LINT)?;
    actionlint::ensure()?;
    command("actionlint").run()
}

//! The suites, and how a test declares which one it belongs to.
//!
//! A test that a bare `cargo test` cannot run lists what it needs in its ignore reason:
//! `#[ignore = "needs root and Kubernetes; run cargo xtask test"]`. That list picks its suite.

use std::fmt;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::setup::checkers::Checker;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Suite {
    /// The committed object is what its source builds, so the other suites test that source.
    Object,
    Unit,
    Network,
    Cluster,
    Compat,
    Vm,
    Install,
    /// It builds everything a second time, so it runs only with `--long` or by its name.
    Arm64,
}

impl Suite {
    /// What a bare `cargo xtask test` runs.
    pub const DEFAULT: [Self; 7] = [
        Self::Object,
        Self::Unit,
        Self::Network,
        Self::Cluster,
        Self::Compat,
        Self::Vm,
        Self::Install,
    ];

    pub fn has_kubernetes(self) -> bool {
        matches!(self, Self::Cluster | Self::Compat)
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("none is hidden");
        f.write_str(value.get_name())
    }
}

#[derive(Clone, Copy)]
enum Provider {
    Suite(Suite),
    /// A file that no task installs, named by this variable. Even CI may skip the test.
    Variable(&'static str),
    /// Installed only when a test that needs it is about to run.
    Checker(Checker),
    /// The kernel's congestion control of that name. Even CI may skip the test.
    Bbr,
    /// `cargo xtask test --long`.
    Long,
}

/// A test belongs to the last suite that provides one of its needs.
const NEEDS: [(&str, Provider); 25] = [
    ("root", Provider::Suite(Suite::Network)),
    ("promtool", Provider::Suite(Suite::Network)),
    ("curl", Provider::Suite(Suite::Network)),
    ("h2load", Provider::Suite(Suite::Network)),
    ("nginx", Provider::Suite(Suite::Network)),
    ("pebble", Provider::Suite(Suite::Network)),
    ("tinyproxy", Provider::Suite(Suite::Network)),
    ("PostgreSQL", Provider::Suite(Suite::Cluster)),
    ("dnsmasq", Provider::Suite(Suite::Cluster)),
    ("dig", Provider::Suite(Suite::Cluster)),
    ("CoreDNS", Provider::Suite(Suite::Cluster)),
    ("etcd", Provider::Suite(Suite::Cluster)),
    ("grpcurl", Provider::Suite(Suite::Cluster)),
    ("Kubernetes", Provider::Suite(Suite::Cluster)),
    ("Helm", Provider::Suite(Suite::Cluster)),
    ("the release", Provider::Suite(Suite::Compat)),
    ("the VM", Provider::Suite(Suite::Vm)),
    ("Autobahn", Provider::Checker(Checker::Autobahn)),
    ("httpwg", Provider::Checker(Checker::Httpwg)),
    ("testssl.sh", Provider::Checker(Checker::Testssl)),
    ("BBR", Provider::Bbr),
    ("time", Provider::Long),
    ("Headscale", Provider::Variable("SMARTNAT_TEST_HEADSCALE")),
    ("tailscaled", Provider::Variable("SMARTNAT_TEST_TAILSCALED")),
    (
        "Headscale's swagger file",
        Provider::Variable("SMARTNAT_TEST_HEADSCALE_SWAGGER"),
    ),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Needs {
    pub suite: Suite,
    pub is_long: bool,
    pub uses_bbr: bool,
    pub variables: Vec<&'static str>,
    pub checkers: Vec<Checker>,
}

impl Needs {
    /// Those of a test that is not ignored.
    pub const NOTHING: Self = Self {
        suite: Suite::Unit,
        is_long: false,
        uses_bbr: false,
        variables: Vec::new(),
        checkers: Vec::new(),
    };

    pub fn parse(ignore_reason: &str) -> Result<Self> {
        let (list, _) = (ignore_reason.strip_prefix("needs "))
            .and_then(|rest| rest.split_once("; "))
            .context(r#"write #[ignore = "needs root; run cargo xtask test"], or the like"#)?;
        let mut needs = Self::NOTHING;
        for need in list.split(", ").flat_map(|part| part.split(" and ")) {
            let known = NEEDS.iter().find(|(name, _)| *name == need);
            let (_, provider) = known.with_context(|| {
                let names = NEEDS.map(|(name, _)| name).join(", ");
                format!("no suite provides `{need}`; a test may need {names}")
            })?;
            match *provider {
                Provider::Suite(suite) => needs.suite = needs.suite.max(suite),
                Provider::Variable(name) => needs.variables.push(name),
                Provider::Checker(checker) => needs.checkers.push(checker),
                Provider::Bbr => needs.uses_bbr = true,
                Provider::Long => needs.is_long = true,
            }
        }
        Ok(needs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Needs {
        Needs::parse(&format!("needs {list}; run cargo xtask test")).unwrap()
    }

    #[test]
    fn the_needs_pick_the_suite_in_any_order() {
        for (list, suite) in [
            ("root", Suite::Network),
            ("root and Kubernetes", Suite::Cluster),
            ("Kubernetes and root", Suite::Cluster),
            ("root, the release and Helm", Suite::Compat),
            ("the VM", Suite::Vm),
        ] {
            let expected = Needs {
                suite,
                ..Needs::NOTHING
            };
            assert_eq!(parse(list), expected, "{list}");
        }
    }

    #[test]
    fn time_and_optional_files_leave_the_suite_alone() {
        let expected = Needs {
            suite: Suite::Network,
            is_long: true,
            uses_bbr: true,
            variables: vec!["SMARTNAT_TEST_HEADSCALE"],
            checkers: vec![Checker::Httpwg],
        };
        assert_eq!(parse("root, Headscale, httpwg, BBR and time"), expected);
    }

    #[test]
    fn any_other_reason_is_refused() {
        for reason in [
            "",
            "flaky",
            "needs root",
            "needs root and a cluster; run it",
        ] {
            assert!(Needs::parse(reason).is_err(), "{reason}");
        }
    }
}

//! Where smartnat is attached, and what else is.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::programs::{SchedClassifier, TcAttachType};
use smartnat_dataplane::{Attachment, CLSACT_MINOR, Kind, Mode, xdp_obstacle};

use super::check::Check;
use super::node::Node;
use crate::agent::socket::List;
use crate::text::show_some;

/// Interface names, grouped by the text that describes them.
type Groups = BTreeMap<String, Vec<String>>;

impl Node {
    /// Before the first run, it says what `--mode auto` would do.
    pub(super) fn modes(&self, check: &mut Check, status: Option<&List>) -> Result<()> {
        let attached = self.attached()?;
        let mut groups = Groups::new();
        for (&ifindex, link) in &self.host.links {
            if link.kind == Kind::Loopback || link.controller.is_some() {
                continue;
            }
            let has = |kind| attached.contains(&(kind, ifindex));
            let reason = match status {
                Some(status) => status.why_not_xdp.get(&link.name).cloned(),
                None => xdp_obstacle(Mode::Auto, link).filter(|_| self.maps.is_none()),
            };
            let mode = match reason {
                _ if has(Attachment::Xdp) => "XDP".to_owned(),
                _ if self.maps.is_some() && !has(Attachment::tc()) => continue,
                None if self.maps.is_none() => "XDP, if its driver agrees".to_owned(),
                None => "TC".to_owned(),
                Some(reason) => format!("TC ({reason})"),
            };
            groups.entry(mode).or_default().push(link.name.clone());
        }
        if groups.is_empty() {
            check.fail(
                "smartnat is on no interface of this network namespace",
                "check --interfaces, and run this where the agent runs",
            );
        }
        let tense = if self.maps.is_some() {
            ""
        } else {
            "would use "
        };
        for (mode, names) in groups {
            check.ok(format!("{}: {tense}{mode}", show_some(names)));
        }
        Ok(())
    }

    pub(super) async fn other_programs(&self, check: &mut Check<'_>) -> Result<()> {
        let attached = self.attached()?;
        let (mut xdp, mut ahead, mut behind, mut gone) =
            (Vec::new(), Groups::new(), Groups::new(), Vec::new());
        let mut unlisted = None;
        for (&ifindex, link) in &self.host.links {
            let is_used = attached.contains(&(Attachment::tc(), ifindex));
            if self.maps.is_some() && !is_used {
                continue;
            }
            if !attached.contains(&(Attachment::Xdp, ifindex))
                && let Some(id) = self.host.xdp_program(ifindex).await?
            {
                xdp.push(format!("{} (id {id})", link.name));
            }
            let programs = match self.tc_programs(ifindex, &link.name).await {
                Ok(programs) => programs,
                Err(error) => {
                    unlisted = Some(error);
                    continue;
                }
            };
            let position = programs.iter().position(Option::is_none);
            gone.extend((is_used && position.is_none()).then_some(&link.name));
            for (index, name) in programs.into_iter().enumerate() {
                let side = if position.is_some_and(|ours| index < ours) {
                    &mut ahead
                } else {
                    &mut behind
                };
                if let Some(name) = name {
                    side.entry(name).or_default().push(link.name.clone());
                }
            }
        }

        if !gone.is_empty() {
            check.fail(
                format!("smartnat's TC program is gone from {}", show_some(gone)),
                "start the agent, which puts it back; find what removes it",
            );
        }
        if !xdp.is_empty() {
            check.warn(
                format!(
                    "another XDP program runs first on {}, so smartnat has only TC there",
                    show_some(xdp)
                ),
                "detach it, or make sure that it passes the mapped ports",
            );
        }
        for (program, names) in ahead {
            check.warn(
                format!(
                    "{program} runs before smartnat on {}, and may take its packets",
                    show_some(names)
                ),
                "start the agent; with SYS_ADMIN, it takes the first place within 5 s",
            );
        }
        for (program, names) in behind {
            check.ok(format!(
                "{program} on {} sees only what smartnat passes",
                show_some(names)
            ));
        }
        if let Some(error) = unlisted {
            return Err(error);
        }
        check.otherwise_ok("no other program is on XDP or TC ingress");
        Ok(())
    }

    /// The names of the TC ingress programs in the order in which they run, with `None` for ours.
    async fn tc_programs(&self, ifindex: u32, name: &str) -> Result<Vec<Option<String>>> {
        let mut programs = Vec::new();
        if Attachment::tc() == Attachment::Tcx {
            let ours = self
                .hooks()
                .and_then(|hooks| hooks.program(Attachment::Tcx, ifindex));
            let listed = SchedClassifier::query_tcx(name, TcAttachType::Ingress);
            let (_, listed) = listed
                .ok()
                .context("listing TC programs needs the capability SYS_ADMIN")?;
            programs.extend(listed.iter().map(|program| {
                let name = program.name_as_str().unwrap_or("a program");
                (Some(program.id()) != ours).then(|| format!("{name} (id {})", program.id()))
            }));
        }
        let filters = self.host.tc_filters(ifindex).await?.into_iter();
        programs.extend(filters.map(|filter| {
            let is_ours = (filter.handle.major, filter.handle.minor) == (0, CLSACT_MINOR);
            (!is_ours).then(|| format!("the filter {}", filter.name))
        }));
        Ok(programs)
    }
}

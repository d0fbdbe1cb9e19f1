//! What becomes of a packet to a TunnelBinding's port. Only the agent and the edge know its sessions.

use std::path::Path;

use anyhow::Result;
use smartnat_api::kind::Kind;
use smartnat_common::counters::Reason;
use smartnat_core::edge::{self, End, Question};

use super::report::{Explanation, Step, Tunnel, Verdict};
use crate::accounts::{self, Binding};
use crate::agent::socket;
use crate::text::show_some;

impl Explanation {
    /// Does nothing unless a TunnelBinding holds the port of the `question`.
    pub fn add_tunnel(&mut self, question: &Question, state_dir: &Path) -> Result<()> {
        let kind = self.object.as_ref().and_then(|it| it.split('/').next());
        let is_other = kind.is_some_and(|it| {
            it != Kind::TunnelBinding.name()
                && self.reason.as_deref() != Some(Reason::UnmappedPort.name())
        });
        let Some(binding) = (!is_other).then(|| find(question, state_dir)).flatten() else {
            return Ok(());
        };
        let Some(spec) = &binding.spec else {
            return Ok(());
        };
        let (account, users) = (&spec.account, show_some(binding.users()));
        self.tunnel = Some(Tunnel {
            account: account.to_string(),
            binding: binding.name.clone(),
        });
        let label = format!("{}/{}", Kind::TunnelBinding, binding.name);
        let text = match (spec.is_served(), binding.problem()) {
            (false, _) => format!("{account} has reserved the port, and no connector serves it"),
            (true, Some(it))
                if self.edge.is_none()
                    || self.reason.as_deref() == Some(Reason::Withdrawn.name()) =>
            {
                format!("{account} holds the port, which is closed: {}", it.message)
            }
            (true, _) => format!("{account}, for its {users}"),
        };
        if let Some(place) = self.steps.iter().position(|it| it.step == "Object") {
            self.steps[place].text.clone_from(&label);
            self.steps.insert(
                place + 1,
                Step {
                    step: "Account",
                    text,
                },
            );
        }
        // The kernel knows only that the port is withdrawn, and `Account` has said why.
        self.steps.retain(|it| it.step != "Port");
        self.object = Some(label);
        match self.verdict {
            Verdict::Forward => {
                let verdict = socket::ask_edge(state_dir, question)?;
                verdict.into_iter().for_each(|it| self.add_verdict(it));
            }
            Verdict::Drop => self.refused_by = Some(End::Gateway),
            Verdict::Pass => {}
        }
        Ok(())
    }

    fn add_verdict(&mut self, edge: edge::Explanation) {
        self.steps.pop_if(|it| it.step == "Verdict");
        // The kernel's steps have named the object and the source rule.
        for (label, text) in edge.steps {
            let mut shown = ["Session", "Connector", "Answer"].into_iter();
            self.steps.extend(
                shown
                    .find(|it| *it == label)
                    .map(|step| Step { step, text }),
            );
        }
        let text = match edge.refusal {
            None => "FORWARD to the edge, and on to the connector".to_owned(),
            Some(reason) => {
                let end = edge.refused_by.unwrap_or(End::Gateway);
                let text = format!("DROP as {reason} at the {}", end.name());
                (self.verdict, self.refused_by) = (Verdict::Drop, Some(end));
                self.reason = Some(reason.into());
                text
            }
        };
        self.steps.push(Step {
            step: "Verdict",
            text,
        });
    }
}

fn find(question: &Question, state_dir: &Path) -> Option<Binding> {
    let (protocol, port) = question.port()?;
    let bindings = accounts::bindings(&socket::ask_status(state_dir).ok()?);
    bindings.into_iter().find(|binding| {
        let mut ports = binding.status.details.ports.iter();
        ports.any(|it| (it.protocol, it.address, it.port) == (protocol, port.ip(), port.port()))
    })
}

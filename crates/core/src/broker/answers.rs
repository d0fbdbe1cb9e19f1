//! What each session is told about its wishes.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use smartnat_api::status::Reason;
use smartnat_api::tunnel_account::Scope;

use super::admit::Asker;
use crate::compile::Problem;
use crate::index::Index;
use crate::tunnel::{Answer, Answers, Refusal, SessionId, Wish};

impl Index {
    /// Call after [`Self::broker`], once the index is not stale.
    pub fn answers(&self) -> BTreeMap<SessionId, Answers> {
        let answers = self.broker.members.iter().filter_map(|(id, member)| {
            let (session, serial) = (&*member.session, member.session.serial);
            let (wishes, asker) = (
                session.current_wishes()?,
                Asker::of(&self.snapshot, session)?,
            );
            let items = wishes.items.iter();
            let items = items.filter_map(|(key, it)| Some((key.clone(), self.answer(&asker, it)?)));
            let items = items.collect();
            Some((*id, Answers { serial, items }))
        });
        answers.collect()
    }

    /// `None` until a client would be served, or it is known why not.
    fn answer(&self, asker: &Asker, wish: &Wish) -> Option<Answer> {
        let (id, decision) = (asker.binding_of(wish), &self.broker.decision);
        let mut answer = Answer {
            refusal: decision
                .refusals
                .get(&(id.clone(), asker.site.clone()))
                .cloned(),
            ..Answer::default()
        };
        let binding = self.snapshot.objects.get(&id).and_then(|it| it.binding());
        let user = binding.and_then(|it| it.users.iter().find(|it| it.site == asker.site));
        let is_refused = (answer.refusal.as_ref())
            .is_some_and(|it| it.reason != Reason::ScopeMissing.to_string());
        let (Some(binding), Some(user), false) = (binding, user, is_refused) else {
            return answer.refusal.is_some().then_some(answer);
        };
        let outcome = self
            .outcomes()
            .get(&id)
            .filter(|_| !decision.unsettled.contains(&id))?;
        if let Some(problem) = &outcome.problem {
            answer.refusal = Some(discreet(problem));
            return Some(answer);
        }
        if outcome.is_waiting {
            return None;
        }
        answer.port = (outcome.ports().next())
            .map(|it| SocketAddr::new(self.compiled.announcements.public(it.address), it.port));
        answer.is_held = user.holder.is_some();
        answer.is_adopted = answer.is_held && binding.creator.as_ref() != Some(&asker.site);
        // The site's entry may be that of a session with another key.
        if let Some(lack) = wish
            .serve
            .as_ref()
            .and_then(|_| asker.lacks(Scope::Connect))
        {
            answer.refusal = Some(lack);
            return Some(answer);
        }
        if wish.serve.is_none() || user.mode.is_none() {
            return Some(answer);
        }
        let serving = self.snapshot.serving_users(&id, binding);
        if !serving.iter().any(|it| it.site == asker.site) {
            let reason = binding
                .protocol
                .map_or(Reason::HostConflict, |_| Reason::PortConflict);
            let message = "a connector with another key of the account serves it; this one takes \
                           over when that one stops";
            answer.refusal = Some(Refusal::new(reason, message));
            return Some(answer);
        }
        match self.binding_verdict(&id)? {
            Ok(is_here) => answer.served_as = is_here.then_some(id.key.name),
            Err(refusal) => answer.refusal = Some(refusal),
        }
        Some(answer)
    }
}

/// An account learns that something is taken, and not by whom.
fn discreet(problem: &Problem) -> Refusal {
    let message = match problem.reason {
        Reason::HostConflict => "the name belongs to someone else; use another name",
        Reason::PortConflict => "the port belongs to someone else; choose another port",
        Reason::ProtectedPort => "the gateway needs that port itself; choose another port",
        _ => &problem.message,
    };
    Refusal::new(problem.reason, message)
}

//! The gateway's part of the outbound tunnel: turns connectors' wishes into TunnelBindings, and the
//! bindings' outcomes into answers.
//!
//! A node changes only the entries of the sites that it has a session with. So the nodes of a gateway
//! agree without a leader, and silence frees nothing.

mod admit;
mod answers;
mod decide;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use smartnat_api::kind::Kind;
use smartnat_api::object::Object;
use smartnat_api::tunnel_binding::Binding;

use crate::broker_view::Member;
use crate::compile::Change;
use crate::index::Index;
use crate::tunnel::{Session, SessionId};

impl Index {
    /// The sessions of this node's edges. Those that have not changed must keep their `Arc`.
    pub fn set_sessions(&mut self, sessions: &BTreeMap<SessionId, Arc<Session>>) {
        let view = &mut self.broker;
        view.members.retain(|id, _| sessions.contains_key(id));
        for (id, session) in sessions {
            let old = view.members.get(id);
            if old.is_some_and(|it| Arc::ptr_eq(&it.session, session)) {
                continue;
            }
            let items = |it: &Session| it.wishes.as_ref().map(|it| it.items.clone());
            let same = old.filter(|it| items(&it.session) == items(session));
            view.changes_seen += 1;
            let member = Member {
                changed: same.map_or(view.changes_seen, |it| it.changed),
                session: session.clone(),
            };
            view.members.insert(*id, member);
        }
        view.is_stale = true;
    }

    /// Call it every minute or so, but not before the edges have had time to report their sessions.
    pub fn expire_bindings(&mut self, now: Timestamp) {
        (self.broker.expired_by, self.broker.is_stale) = (Some(now), true);
    }

    /// Call after each compilation. The index may be stale afterwards.
    pub fn broker(&mut self, now: Timestamp) {
        let is_known = self.snapshot.unreadable_kinds.is_empty() && self.has_compiled();
        if !is_known || !std::mem::take(&mut self.broker.is_stale) {
            return;
        }
        let (decision, live) = decide::all(self, now);
        self.broker.decision = decision;
        self.broker.has_new_answers = true;
        let differing = crate::compile::differing(&self.snapshot.live_users, &live);
        for id in differing.cloned().collect::<Vec<_>>() {
            // With one user, who is connected changes only the status.
            let binding = self.snapshot.objects.get(&id).and_then(Object::binding);
            self.is_stale |= binding.is_some_and(|it| it.users.len() > 1);
            self.touch(id);
        }
        self.snapshot.live_users = live;
    }

    /// The writes that the bindings need, which any agent makes.
    pub fn binding_changes(&self) -> &[Change<Binding>] {
        &self.broker.decision.changes
    }

    /// Whether [`Self::answers`] may differ since the last call. Call it before [`Self::take_changed`].
    pub fn has_new_answers(&mut self) -> bool {
        let is_binding = |it: &smartnat_api::kind::Id| it.kind == Kind::TunnelBinding;
        std::mem::take(&mut self.broker.has_new_answers) || self.changed().iter().any(is_binding)
    }
}

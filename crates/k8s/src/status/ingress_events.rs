//! The Events of Ingresses, whose status has no conditions.
//!
//! Only this process remembers what it has reported. A state is reported once it has lasted a while,
//! since the nodes' reports, and a new Service's pods, come a little after the Ingress.

use std::collections::HashMap;
use std::time::Duration;

use smartnat_api::kind::Id;
use smartnat_api::status::Condition;
use smartnat_core::status::ingress::IngressState;
use tokio::time::Instant;

const SETTLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct IngressEvents(HashMap<Id, Memory>);

struct Memory {
    uid: Box<str>,
    /// `None` if an earlier leader has reported on it.
    reported: Option<IngressState>,
    /// The state that differs from that, and since when.
    latest: Option<(IngressState, Instant)>,
}

pub enum News {
    None,
    /// Ask again in a while.
    Settling,
    /// Call [`IngressEvents::confirm`] once they are recorded.
    Due(Vec<Condition>),
}

impl IngressEvents {
    /// `is_published` if its stored status has the addresses already. `state` is `None` while
    /// the nodes have yet to report.
    pub fn news(
        &mut self,
        id: &Id,
        uid: &str,
        is_published: bool,
        state: Option<IngressState>,
    ) -> News {
        if self.0.get(id).is_some_and(|it| &*it.uid != uid) {
            self.0.remove(id);
        }
        let memory = self.0.entry(id.clone()).or_insert_with(|| Memory {
            uid: uid.into(),
            reported: (!is_published).then(IngressState::default),
            latest: None,
        });
        let Some(state) = state else {
            return News::None;
        };
        let reported = memory.reported.get_or_insert_with(|| state.clone());
        match &memory.latest {
            _ if *reported == state => {
                memory.latest = None;
                News::None
            }
            Some((same, since)) if *same == state && since.elapsed() >= SETTLING => {
                News::Due(events(reported, &state))
            }
            Some((same, _)) if *same == state => News::Settling,
            _ => {
                memory.latest = Some((state, Instant::now()));
                News::Settling
            }
        }
    }

    pub fn confirm(&mut self, id: &Id) {
        if let Some(memory) = self.0.get_mut(id)
            && let Some((state, _)) = memory.latest.take()
        {
            memory.reported = Some(state);
        }
    }

    pub fn forget(&mut self, id: &Id) {
        self.0.remove(id);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

pub fn stopped(why: &str) -> Condition {
    event(false, "TunnelStopped", why.into())
}

fn events(old: &IngressState, new: &IngressState) -> Vec<Condition> {
    let change = match (&old.served, &new.served) {
        (None, Some(hosts)) => Some(event(true, "TunnelConnected", format!("serving {hosts}"))),
        (Some(hosts), None) => Some(stopped(&format!("no longer serving {hosts}"))),
        (Some(_), Some(hosts)) if old.generation != new.generation || old.served != new.served => {
            Some(event(true, "RoutesUpdated", format!("serving {hosts}")))
        }
        _ => None,
    };
    let warnings = new.warnings.difference(&old.warnings);
    let warnings = warnings.map(|(reason, message)| event(false, reason, message.clone()));
    change.into_iter().chain(warnings).collect()
}

fn event(is_normal: bool, reason: &str, message: String) -> Condition {
    Condition {
        r#type: reason.into(),
        status: if is_normal { "True" } else { "False" }.into(),
        reason: reason.into(),
        message,
        observed_generation: 0,
        last_transition_time: String::new(),
    }
}

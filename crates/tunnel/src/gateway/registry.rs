//! The sessions of one edge, by account, and which of them serve each binding.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smartnat_api::forwarding::Protocol;
use smartnat_core::edge::{Explanation, Question};
use smartnat_core::tunnel::{Answers, Session, SessionStatus};
use smartnat_edge::SourceList;
use smartnat_edge::lock::lock;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::mux::{Budget, Mux};

/// For the wishes of all sessions of one account.
pub const MAX_ACCOUNT_BYTES: usize = 16 << 20;
pub const MAX_ACCOUNT_WISHES: usize = 40_000;
/// What a message of wishes counts as costing the agent: for itself, and for each byte of the account's.
const MESSAGE_COST: Duration = Duration::from_millis(10);
const BYTE_COST: Duration = Duration::from_nanos(50);

/// The key of a wish, the question, and where the verdict goes.
pub type Inquiry = (Arc<str>, Question, oneshot::Sender<Explanation>);

pub struct Registry {
    pub accounts: HashMap<Arc<str>, Group>,
    /// Since when this edge takes the connections.
    pub started: Instant,
    accounts_by_session: BTreeMap<u64, Arc<str>>,
    /// The sessions that the agent has yet to hear about.
    changed: BTreeSet<u64>,
}

/// The sessions of one account.
pub struct Group {
    pub budget: Arc<Budget>,
    pub members: BTreeMap<u64, Arc<Member>>,
    /// By binding.
    pub servers: HashMap<Arc<str>, Vec<Server>>,
    /// When a session last came, went or changed.
    pub changed_at: Instant,
    /// By session: the bytes and the number of its wishes.
    loads: BTreeMap<u64, (usize, usize)>,
    /// Until when the agent counts as busy with the wishes so far.
    busy_until: Instant,
}

pub struct Member {
    pub id: u64,
    pub instance: u64,
    pub mux: Arc<Mux>,
    pub session: Mutex<Arc<Session>>,
    pub answers: watch::Sender<Option<Arc<Answers>>>,
    pub inquiries: mpsc::Sender<Inquiry>,
    /// Ends the session.
    pub eviction: Notify,
    /// It is in doubt until it is heard after this.
    pub doubted_at: Mutex<Option<Instant>>,
}

#[derive(Clone)]
pub struct Server {
    pub member: Arc<Member>,
    pub wish: Arc<str>,
    /// `None` for a host.
    pub protocol: Option<Protocol>,
    pub sources: Arc<SourceList>,
}

impl Registry {
    pub fn new() -> Self {
        Self {
            accounts: HashMap::new(),
            started: Instant::now(),
            accounts_by_session: BTreeMap::new(),
            changed: BTreeSet::new(),
        }
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.accounts_by_session
            .keys()
            .filter_map(|it| self.member(*it))
    }

    pub fn member(&self, id: u64) -> Option<&Arc<Member>> {
        self.accounts
            .get(self.accounts_by_session.get(&id)?)?
            .members
            .get(&id)
    }

    /// Returns the account's sessions if it has all that it may have. A process that replaces its session
    /// counts once, and one that drains not at all, up to a bound on all of them.
    pub fn join(&mut self, member: &Arc<Member>, limit: u32) -> Result<(), Vec<Arc<Member>>> {
        let account = member.session().account.clone();
        let group = self
            .accounts
            .entry(account.clone())
            .or_insert_with(|| Group {
                budget: Arc::default(),
                members: BTreeMap::new(),
                servers: HashMap::new(),
                changed_at: Instant::now(),
                loads: BTreeMap::new(),
                busy_until: Instant::now(),
            });
        let others = group
            .members
            .values()
            .filter(|it| it.instance != member.instance && !it.session().is_draining);
        let others = BTreeSet::from_iter(others.map(|it| it.instance)).len();
        if others >= limit as usize || group.members.len() >= 2 * limit as usize + 8 {
            return Err(group.members.values().cloned().collect());
        }
        group.budget.cover(&member.mux);
        group.members.insert(member.id, member.clone());
        self.accounts_by_session.insert(member.id, account);
        self.update(member, |_| {});
        Ok(())
    }

    pub fn leave(&mut self, member: &Member) {
        self.serve(member, Vec::new());
        if let Some(group) = self.group_of(member.id) {
            group.members.remove(&member.id);
            group.loads.remove(&member.id);
        }
        self.accounts_by_session.remove(&member.id);
        self.changed.insert(member.id);
    }

    pub fn update(&mut self, member: &Member, edit: impl FnOnce(&mut Session)) {
        edit(Arc::make_mut(&mut lock(&member.session)));
        self.changed.insert(member.id);
        if let Some(group) = self.group_of(member.id) {
            group.changed_at = Instant::now();
        }
    }

    /// Counts the member's new wishes against its account. Returns until when they keep the agent busy,
    /// or `None` if the account may not have that many.
    pub fn charge(&mut self, member: &Member, bytes: usize, wishes: usize) -> Option<Instant> {
        let group = self.group_of(member.id)?;
        group.loads.insert(member.id, (bytes, wishes));
        let loads = group.loads.values();
        let (bytes, wishes) = loads.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        if bytes > MAX_ACCOUNT_BYTES || wishes > MAX_ACCOUNT_WISHES {
            group.loads.remove(&member.id);
            return None;
        }
        let cost = MESSAGE_COST + BYTE_COST * bytes as u32;
        group.busy_until = group.busy_until.max(Instant::now()) + cost;
        Some(group.busy_until)
    }

    /// Until when the earlier wishes of the member's account keep the agent busy.
    pub fn busy_until(&mut self, member: &Member) -> Instant {
        (self.group_of(member.id)).map_or_else(Instant::now, |it| it.busy_until)
    }

    /// Replaces what the member serves. Whoever else serves one of these may be its dead predecessor, and
    /// so is asked for a sign of life.
    pub fn serve(&mut self, member: &Member, servers: Vec<(Arc<str>, Server)>) {
        let Some(group) = self.group_of(member.id) else {
            return;
        };
        let mut had = BTreeSet::new();
        group.servers.retain(|binding, all| {
            if all.extract_if(.., |it| it.member.id == member.id).count() > 0 {
                had.insert(binding.clone());
            }
            !all.is_empty()
        });
        if !had.is_empty() {
            group.changed_at = Instant::now();
        }
        for (binding, server) in servers {
            let is_new = !had.contains(&binding);
            let all = group.servers.entry(binding).or_default();
            all.iter()
                .filter(|_| is_new)
                .for_each(|it| it.member.doubt());
            all.push(server);
        }
    }

    pub fn take_changes(&mut self) -> Vec<(u64, Option<Arc<Session>>)> {
        let ids = std::mem::take(&mut self.changed);
        ids.into_iter()
            .map(|id| (id, self.member(id).map(|it| it.session())))
            .collect()
    }

    pub fn touch_all(&mut self) {
        self.changed = self.accounts_by_session.keys().copied().collect();
    }

    fn group_of(&mut self, session: u64) -> Option<&mut Group> {
        self.accounts
            .get_mut(self.accounts_by_session.get(&session)?)
    }
}

impl Member {
    pub fn session(&self) -> Arc<Session> {
        lock(&self.session).clone()
    }

    pub fn doubt(&self) {
        if !self.is_in_doubt() {
            *lock(&self.doubted_at) = Some(Instant::now());
            self.mux.ping();
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        lock(&self.doubted_at).is_some_and(|it| self.mux.heard() <= it)
    }

    pub fn status(&self) -> SessionStatus {
        let session = self.session();
        SessionStatus {
            account: session.account.to_string(),
            key: session.key.to_string(),
            connector: session.connector.to_string(),
            peer: session.peer.to_string(),
            carrier: session.carrier.to_string(),
            is_draining: session.is_draining,
            ..self.mux.status()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn join(registry: &mut Registry, id: u64, account: &str) -> Arc<Member> {
        let session = json!({
            "account": account, "key": "k", "site": "s", "connector": "c", "peer": "192.0.2.1:1",
            "carrier": "tcp", "isTransient": false, "isDraining": false, "serial": 0,
        });
        let member = Arc::new(Member {
            id,
            instance: 0,
            mux: Mux::new(vec![Box::new(tokio::io::duplex(1).0)], None).0,
            session: Mutex::new(serde_json::from_value(session).unwrap()),
            answers: watch::Sender::new(None),
            inquiries: mpsc::channel(1).0,
            eviction: Notify::new(),
            doubted_at: Mutex::default(),
        });
        assert!(registry.join(&member, 32).is_ok());
        member
    }

    #[test]
    fn the_sessions_of_one_account_share_its_limits_on_wishes() {
        for (bytes, wishes) in [(MAX_ACCOUNT_BYTES, 1), (1, MAX_ACCOUNT_WISHES)] {
            let registry = &mut Registry::new();
            let [first, second, other] =
                [(1, "a"), (2, "a"), (3, "b")].map(|it| join(registry, it.0, it.1));
            let busy_until = registry.charge(&first, bytes, wishes).unwrap();
            assert_eq!(registry.busy_until(&second), busy_until);
            assert_eq!(registry.charge(&second, 1, 1), None);
            assert!(registry.charge(&other, bytes, wishes).is_some());
            registry.leave(&first);
            assert!(registry.charge(&second, 1, 1).is_some());
        }
    }
}

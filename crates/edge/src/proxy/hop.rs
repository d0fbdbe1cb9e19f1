//! A route that has admitted a client, and whether it still would after an edit.

use std::sync::Arc;
use std::task::Context;

use http::Uri;
use smartnat_core::edge::RouteOptions;
use smartnat_policy::{Request, State, Verdict};

use super::client::Client;
use crate::routing::{Host, Route, Routing};
use crate::wait::Subscription;

pub struct Hop {
    pub host: Arc<Host>,
    pub position: usize,
    pub state: State,
    /// Whether its policy has run, and so is to see the response.
    pub has_run_policy: bool,
    /// As it was before this route's policy rewrote it. `None` for a relayed connection.
    uri: Option<Uri>,
    /// The version of the host that was last found to admit the client, unless that is `host`.
    successor: Option<Arc<Host>>,
    subscription: Subscription,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Admitted,
    /// The route is gone or closed, and nothing says that this client is unwelcome.
    Orphaned,
    Denied,
}

impl Hop {
    pub fn new(host: Arc<Host>, position: usize, uri: Option<Uri>) -> Self {
        Self {
            host,
            position,
            state: State::default(),
            has_run_policy: false,
            uri,
            successor: None,
            subscription: Subscription::default(),
        }
    }

    pub fn route(&self) -> &Route {
        &self.host.routes[self.position]
    }

    pub fn with_state(&mut self) -> (&Route, &mut State) {
        (&self.host.routes[self.position], &mut self.state)
    }

    pub fn options(&self) -> &RouteOptions {
        self.host.options(self.position)
    }

    pub fn is_outdated(&self) -> bool {
        self.latest().replaced.is_raised()
    }

    /// Has this task woken when [`Self::is_outdated`] becomes true, and returns whether it is already.
    pub fn watch(&mut self, cx: &mut Context) -> bool {
        let latest = self.successor.as_ref().unwrap_or(&self.host);
        latest.replaced.poll_raised(cx, &mut self.subscription)
    }

    /// Judges the client by the present table. Only its address and its handshake are judged
    /// again, and not its credentials.
    pub fn revalidate(
        &mut self,
        routing: &Routing,
        client: &Client,
        request: Option<&Request>,
    ) -> Standing {
        let (old, is_internal) = (self.latest(), self.host.is_internal());
        let name = request.map(|it| it.host.as_str()).or(client.server_name());
        let found = match is_internal {
            true => routing.hosts.get(&old.key),
            false => routing.host(name.unwrap_or_default(), &client.port.pool),
        };
        let is_same = |it: &&Arc<Host>| {
            (&it.spec.namespace, it.spec.mode) == (&old.spec.namespace, old.spec.mode)
        };
        let Some(host) = found.filter(is_same) else {
            return Standing::Orphaned;
        };
        let has_other_demands = host.settings.id != self.host.settings.id;
        let original = request.and_then(|it| self.original(it));
        (self.successor, self.subscription) = (Some(host.clone()), Subscription::default());
        let position = match &original {
            Some(request) => host.route_for(&client.port, request.path()),
            None => (!host.routes.is_empty()).then_some(0),
        };
        let Some(position) = position else {
            return Standing::Orphaned;
        };
        let route = &host.routes[position];
        // The rules are replayed without the request's credentials, and so may deny what they once
        // admitted. Only a difference between the old and the new ones counts.
        let policy_admits = admits_source(route, client, original.as_ref())
            || !admits_source(self.route(), client, original.as_ref());
        let lacks_certificate = has_other_demands && host.settings.needs_client_certificate;
        if !route.sources.admits(client.connection.client.ip())
            || !policy_admits
            || lacks_certificate
        {
            Standing::Denied
        } else if host.why_closed(position).is_some() {
            Standing::Orphaned
        } else {
            Standing::Admitted
        }
    }

    fn latest(&self) -> &Arc<Host> {
        self.successor.as_ref().unwrap_or(&self.host)
    }

    fn original(&self, request: &Request) -> Option<Request> {
        let mut head = request.head.clone();
        head.uri = self.uri.clone()?;
        Request::new(head, request.host.clone()).ok()
    }
}

fn admits_source(route: &Route, client: &Client, request: Option<&Request>) -> bool {
    let Some(policy) = &route.policy else {
        return true;
    };
    let scope = client.scope(route);
    let verdict = policy.rules.on_connect(scope, &mut State::default());
    let is_closed = matches!(verdict, Verdict::Close(_));
    !is_closed && request.is_none_or(|it| policy.rules.admits_source(scope, it))
}

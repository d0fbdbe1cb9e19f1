//! Does for a policy what it cannot do itself.

use bytes::Bytes;
use http::{Response, StatusCode};
use smartnat_policy::{BoxFuture, Io};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::client::Client;
use super::fetch::fetch;
use super::upload::Upload;
use crate::limits::{FETCH_TIMEOUT, SIGNED_BODY_TIMEOUT};
use crate::reason::{Reason, Refusal};
use crate::routing::{Host, RoutePolicy};
use crate::shared::Shared;
use crate::wire::channel::Channel;

pub struct PolicyIo<'a> {
    pub shared: &'a Shared,
    pub client: &'a Client,
    pub host: &'a Host,
    pub policy: &'a RoutePolicy,
    pub upload: &'a mut Upload,
    pub channel: &'a mut dyn Channel,
    /// The body could not be read. The request ends with this, whatever the policy goes on to say.
    pub failure: Option<Refusal>,
}

impl Io for PolicyIo<'_> {
    fn body(&mut self) -> BoxFuture<'_, Result<Bytes, StatusCode>> {
        Box::pin(async {
            if let Some(failure) = &self.failure {
                return Err(failure.reason.status());
            }
            let rooms = [
                &self.client.source.body_room,
                &self.policy.body_room,
                &self.shared.body_room,
            ];
            let patience = self.shared.options.idle_timeout.min(SIGNED_BODY_TIMEOUT);
            let body = timeout(patience, self.upload.read_whole(self.channel, rooms)).await;
            let body = body.unwrap_or_else(|_| Err(Reason::ClientTimeout.into()));
            body.map_err(|failure| self.failure.insert(failure).reason.status())
        })
    }

    fn fetch(
        &mut self,
        request: http::Request<()>,
    ) -> BoxFuture<'_, Result<Response<Bytes>, String>> {
        let caller = (&*self.host.spec.namespace, self.policy);
        let fetching = timeout(
            FETCH_TIMEOUT,
            fetch(self.shared, self.client, caller, request),
        );
        Box::pin(async {
            let timed_out = |_| format!("there was no answer within {FETCH_TIMEOUT:?}");
            fetching.await.map_err(timed_out)?
        })
    }

    fn blocking(&mut self, work: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, Option<bool>> {
        let (policy, threads) = (self.policy, self.shared.hash_threads.clone());
        Box::pin(async move {
            let _queued = policy.hash_room.try_acquire().ok()?;
            let turn = policy.hash_turn.acquire().await.ok()?;
            let thread = threads.acquire_owned().await.ok()?;
            drop(turn);
            let work = move || (work(), thread).0;
            spawn_blocking(work).await.ok()
        })
    }

    fn is_online(&self, internal_host: &str) -> bool {
        let routing = self.shared.routing.load();
        let routes = routing
            .internal(self.host, internal_host)
            .map(|it| &*it.routes);
        routes.unwrap_or_default().iter().any(|route| {
            let mut services = route.backends.iter().map(|it| &it.service);
            let has_pod = services.any(|it| it.is_external() || !it.pods.load().is_empty());
            route.closed.is_none() && (has_pod || route.backends.is_empty())
        })
    }
}

//! What becomes of one request or relayed connection, whatever protocol has brought it.

mod affinity;
mod attempts;
mod client;
mod compress;
mod decide;
mod exchange;
mod explain;
mod fetch;
mod hop;
mod memory;
mod outcome;
mod policy_io;
mod pump;
mod relay;
mod request;
mod transfer;
mod upload;
mod watchdog;

use http::Method;
use smartnat_policy::BoxFuture;

pub use self::client::Client;
use self::exchange::Exchange;
pub use self::explain::explain;
pub use self::outcome::Outcome;
pub use self::relay::relay;
use self::transfer::Transfer;
pub use self::transfer::Wishes;
use self::upload::Upload;
pub use self::upload::blame_client;
use crate::reason::Refusal;
use crate::shared::Shared;
use crate::wait::Timer;
use crate::wire::channel::{Downstream, Length};

/// A request's head, without its hop-by-hop headers.
pub struct Incoming {
    pub head: http::request::Parts,
    pub length: Length,
    pub wishes: Wishes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The response is missing or cut short, and the client must be able to tell.
    Aborted,
    /// A policy wants the whole connection closed.
    CloseConnection,
}

pub async fn serve(
    shared: &Shared,
    client: &Client,
    incoming: Incoming,
    channel: &mut dyn Downstream,
    timer: &mut Timer,
) -> Ending {
    let method = incoming.head.method.clone();
    let mut request = match request::prepare(incoming.head, client) {
        Ok(request) => request,
        Err(refusal) => return Box::pin(reject(shared, client, &method, refusal, channel)).await,
    };
    request.is_streamed = incoming.length == Length::Unknown;
    let mut exchange = Exchange {
        transfer: Transfer::new(shared, client, timer, Upload::new(incoming.length)),
        request,
        wishes: incoming.wishes,
        client: channel,
        outcome: Outcome::default(),
    };
    exchange.run().await
}

/// Answers a request that could not be read.
pub async fn reject(
    shared: &Shared,
    client: &Client,
    method: &Method,
    refusal: Refusal,
    channel: &mut dyn Downstream,
) -> Ending {
    let reason = refusal.reason;
    Outcome::record_unrouted(shared, client, refusal, true);
    exchange::reject(channel, method, reason, shared.options.header_timeout).await
}

/// Boxed, since [`serve`] is what calls it.
fn serve_subrequest<'a>(
    shared: &'a Shared,
    client: &'a Client,
    incoming: Incoming,
    channel: &'a mut dyn Downstream,
) -> BoxFuture<'a, Ending> {
    Box::pin(async { serve(shared, client, incoming, channel, &mut Timer::default()).await })
}

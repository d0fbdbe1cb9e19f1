//! What a connector knows of its gateway.

use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_api::secret::SecretName;

use super::access::Offer;
use super::wish::{Answer, ByWish, Drops, Memory, Refusal, Wish};

/// The Secret that a Tunnel names in `apiKeySecretRef`. `None` is the connector's own key.
pub type KeyRef = Option<SecretName>;

/// The sessions of one key, taken together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkState {
    /// `None` until a gateway has accepted the key. Then it stays through every outage.
    pub offers: Option<Arc<[Offer]>>,
    /// Why it has no session.
    pub failure: Option<Refusal>,
    /// Each with the wish that it is about.
    pub answers: ByWish<(Wish, Answer)>,
    /// What the answers have said. Unlike them, these outlast a session.
    pub memories: ByWish<Memory>,
    /// The clients that the gateway has refused.
    pub drops: ByWish<Drops>,
    /// From the last answers, also of sessions that have ended.
    pub ports: ByWish<SocketAddr>,
}

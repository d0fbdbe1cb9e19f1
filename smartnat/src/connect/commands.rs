//! Answers `smartnat status`, `top` and `explain` beside a connector.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use smartnat_config::state::StateDir;
use smartnat_core::compile::object_id;
use smartnat_core::edge::{End, Explanation, Question};
use smartnat_core::index::Index;
use smartnat_core::plan::Protocol;
use smartnat_core::tunnel::SessionStatus;
use smartnat_edge::Edge;
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use crate::agent::socket::{self, Reply, Request, Tunnel};
use crate::supervisor::Supervisor;

/// What only the main loop can answer.
pub enum Query {
    Status(Reply),
    Sessions(oneshot::Sender<Tunnel>),
    /// The host that a port of the gateway leads to.
    Host(Protocol, SocketAddr, oneshot::Sender<Option<Arc<str>>>),
    /// The edge's own explanation, to which the gateway's part is added.
    Explain(Box<Explanation>, IpAddr, oneshot::Sender<Explanation>),
}

/// A connector needs no state folder, and so runs without commands if it cannot have one.
pub fn serve(
    supervisor: &Supervisor,
    state_dir: &Path,
    edge: Edge,
    queries: mpsc::Sender<Query>,
) -> Option<StateDir> {
    let answer = move |request, question| answer(request, question, edge.clone(), queries.clone());
    let served = StateDir::open(state_dir)
        .and_then(|it| socket::listen(supervisor, &it, answer).map(|()| it));
    served
        .inspect_err(|error| info!("smartnat status will not reach this connector: {error:#}"))
        .ok()
}

async fn answer(
    request: Request,
    question: String,
    edge: Edge,
    queries: mpsc::Sender<Query>,
) -> Result<Vec<u8>> {
    let send = async |query| {
        queries
            .send(query)
            .await
            .ok()
            .context("the connector is stopping")
    };
    match request {
        Request::Status => {
            let (reply, answer) = Reply::new(Vec::new());
            send(Query::Status(reply)).await?;
            answer.await?
        }
        Request::Sessions => {
            let (reply, answer) = oneshot::channel();
            send(Query::Sessions(reply)).await?;
            Ok(serde_json::to_vec(&answer.await?)?)
        }
        Request::Explain => {
            let (question, mut host): (Question, _) = (serde_json::from_str(&question)?, None);
            if let Some((protocol, port)) = question.port() {
                let (reply, answer) = oneshot::channel();
                send(Query::Host(protocol, port, reply)).await?;
                host = answer.await?;
            }
            let own = match host {
                Some(host) => edge.explain_tunnelled(host, &question).await,
                None => edge.explain(&question).await,
            };
            let (reply, answer) = oneshot::channel();
            send(Query::Explain(own.into(), question.client, reply)).await?;
            Ok(serde_json::to_vec(&answer.await?)?)
        }
        _ => bail!(
            "a connector runs here, and this command is for a NAT node; run it on the gateway"
        ),
    }
}

/// Puts what the gateway does with the host before the connector's own steps.
pub fn explain(
    mut own: Explanation,
    client: IpAddr,
    index: &Index,
    sessions: &[SessionStatus],
) -> Explanation {
    let sessions = sessions.iter().map(|it| {
        let round_trip = it.round_trip_ms.map(|it| format!(", {it:.1} ms away"));
        let (peer, carrier) = (&it.peer, &it.carrier);
        let text = format!(
            "with {peer} over {carrier}{}",
            round_trip.unwrap_or_default()
        );
        ("Session".to_owned(), text)
    });
    let mut steps: Vec<_> = sessions.collect();
    let object = own.object.as_ref().and_then(object_id);
    let (refusal, text) = match (index.gateway_refusal(object.as_ref()), &object) {
        (Some((reason, message)), _) => (
            Some(reason.to_string()),
            format!("sends no client here: {message}"),
        ),
        (None, Some(id)) if index.gateway_admits(id, client) => (
            None,
            "sends its clients here, and checks their sources first".into(),
        ),
        (None, Some(_)) => (
            Some("SourceDenied".into()),
            format!("has the object's source lists, and does not admit {client}"),
        ),
        (None, None) => (None, String::new()),
    };
    steps.extend((!text.is_empty()).then(|| ("Gateway".to_owned(), text)));
    // What no object here has is not this connector's to refuse.
    own.refused_by = own.refusal.as_ref().and(object).map(|_| End::Connector);
    if refusal.is_some() {
        (own.refusal, own.refused_by) = (refusal, Some(End::Gateway));
        (own.status, own.upstream) = (None, None);
    }
    steps.append(&mut own.steps);
    // No kernel of smartnat's is here to ask about the port.
    Explanation {
        steps,
        port: None,
        ..own
    }
}

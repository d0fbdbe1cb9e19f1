//! Answers `smartnat status`, `top` and `explain` beside a connector.

use std::path::Path;

use anyhow::{Context, Result, bail};
use smartnat_config::state::StateDir;
use smartnat_core::compile::object_id;
use smartnat_core::edge::Explanation;
use smartnat_core::index::Index;
use smartnat_core::tunnel::SessionStatus;
use smartnat_edge::Edge;
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use crate::agent::socket::{self, Reply, Request};
use crate::supervisor::Supervisor;

/// What only the main loop can answer.
pub enum Query {
    Status(Reply),
    Sessions(oneshot::Sender<Vec<SessionStatus>>),
    /// The edge's own explanation, to which the gateway's part is added.
    Explain(Box<Explanation>, oneshot::Sender<Explanation>),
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
            let (own, (reply, answer)) = (
                edge.explain(&serde_json::from_str(&question)?).await,
                oneshot::channel(),
            );
            send(Query::Explain(own.into(), reply)).await?;
            Ok(serde_json::to_vec(&answer.await?)?)
        }
        _ => bail!(
            "a connector runs here, and this command is for a NAT node; run it on the gateway"
        ),
    }
}

/// Puts what the gateway does with the host before the connector's own steps.
pub fn explain(mut own: Explanation, index: &Index, sessions: &[SessionStatus]) -> Explanation {
    let sessions = sessions.iter().map(|it| {
        let round_trip = it.round_trip_ms.map(|it| format!(", {it:.1} ms away"));
        (
            "Session".to_owned(),
            format!(
                "with {} over {}{}",
                it.peer,
                it.carrier,
                round_trip.unwrap_or_default()
            ),
        )
    });
    let mut steps: Vec<_> = sessions.collect();
    let object = own.object.as_ref().and_then(object_id);
    match index.gateway_refusal(object.as_ref()) {
        Some((reason, message)) => {
            steps.push(("Gateway".into(), format!("sends no client here: {message}")));
            (own.refusal, own.status, own.upstream) = (Some(reason.to_string()), None, None);
        }
        None if object.is_some() => steps.push((
            "Gateway".into(),
            "sends its clients here, and checks their sources first".into(),
        )),
        None => {}
    }
    steps.append(&mut own.steps);
    // No kernel of smartnat's is here to ask about the port.
    Explanation {
        steps,
        port: None,
        ..own
    }
}

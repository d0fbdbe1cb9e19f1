//! Answers `status`, `doctor` and `explain` in the pod.

use anyhow::{Context, Result, bail};
use smartnat_config::state::StateDir;
use tokio::sync::{mpsc, oneshot};

use crate::agent::edge::Edges;
use crate::agent::socket::{self, List, Request};
use crate::pod_view::PodView;
use crate::supervisor::Supervisor;

const STOPPING: &str = "the pod is stopping";

pub type Reply = oneshot::Sender<Result<List>>;

/// The main loop gets the requests for the status.
pub fn serve(
    supervisor: &Supervisor,
    state_dir: &StateDir,
    edges: Option<Edges>,
) -> Result<mpsc::Receiver<Reply>> {
    let (queries, receiver) = mpsc::channel(1);
    socket::listen(supervisor, state_dir, move |request, question: String| {
        let (queries, edges) = (queries.clone(), edges.clone());
        async move {
            match (request, edges) {
                (Request::Status, _) => {
                    let (reply, list) = oneshot::channel();
                    queries.send(reply).await.ok().context(STOPPING)?;
                    Ok(serde_json::to_vec(&list.await.context(STOPPING)??)?)
                }
                (Request::Explain, Some(edges)) => {
                    let question = serde_json::from_str(&question)?;
                    Ok(serde_json::to_vec(&edges.explain(question).await?)?)
                }
                _ => bail!("this is a pod on a tailnet; run that command on a NAT node"),
            }
        }
    })?;
    Ok(receiver)
}

pub fn answer(reply: Reply, view: &PodView, error: Option<&str>) {
    let own = Some(&*view.node.error).filter(|it| !it.is_empty());
    let warnings = error.or(own).map(Into::into).into_iter().collect();
    let list = (!view.object.is_empty()).then(|| List::of_pod(view.clone(), warnings));
    let why = error.unwrap_or("see its log");
    let _ = reply.send(list.with_context(|| format!("the pod has not synced yet: {why}")));
}

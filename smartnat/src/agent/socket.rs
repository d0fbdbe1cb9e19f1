//! The socket on which commands reach the running agent.
//!
//! It is a file in the state folder, so it works from any network namespace. A client sends one
//! line, and reads one JSON document. `explain` adds a second line, with its question.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use prometheus::Registry;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::{Condition, HealthStatus, NodeStatus};
use smartnat_config::state::{self, StateDir};
use smartnat_core::edge::{Explanation, Question};
use smartnat_core::index::{CounterMap, Index};
use smartnat_core::tunnel::{Refusal, SessionStatus};
use smartnat_dataplane::Dataplane;
use smartnat_ha::Ha;
use smartnat_tunnel::Fingerprint;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tracing::{debug, warn};

use super::clients::{Client, Clients};
use super::edge::Edges;
use crate::failover::{Refused, View};
use crate::link::CountersByObject;
use crate::metrics::Readiness;
use crate::pod_view::PodView;
use crate::supervisor::Supervisor;

const TIMEOUT: Duration = Duration::from_secs(30);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUESTION_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Request {
    Status,
    Ownership,
    Drain,
    Undrain,
    Probes,
    Explain,
    Sessions,
    Fingerprint,
}

/// A request for the status, with the counters of that moment.
pub struct Query {
    pub counters: Counters,
    pub reply: Reply,
}

pub struct Counters {
    dataplane: CounterMap,
    edge: CountersByObject,
}

pub struct Reply {
    to: oneshot::Sender<anyhow::Result<Vec<u8>>>,
    pub sessions: Vec<SessionStatus>,
}

/// A Kubernetes `List`, and what is wrong outside any one object.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct List<Items = Vec<Value>> {
    api_version: String,
    kind: String,
    pub items: Items,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// For each of this node's interfaces that has only TC.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub why_not_xdp: BTreeMap<String, String>,
    /// The restricted Services whose NodePorts admit everyone on other nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_node_ports: Vec<String>,
    /// Of the outbound tunnel, at either end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<SessionStatus>,
    /// `None` from an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<ConnectorState>,
    /// Only from a pod beside tailscaled, which has no items.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodView>,
}

/// The outbound tunnel, at either end.
#[derive(Default, Serialize, Deserialize)]
pub struct Tunnel {
    pub sessions: Vec<SessionStatus>,
    /// `None` from an agent.
    pub connector: Option<ConnectorState>,
}

#[derive(Serialize, Deserialize)]
pub struct ConnectorState {
    /// Why its own key has no session.
    pub failure: Option<Refusal>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    error: String,
}

/// Serializes as a sequence without holding all of it at once.
struct LazySequence<F>(F);

impl Request {
    const ALL: [Self; 8] = [
        Self::Status,
        Self::Ownership,
        Self::Drain,
        Self::Undrain,
        Self::Probes,
        Self::Explain,
        Self::Sessions,
        Self::Fingerprint,
    ];

    fn line(self) -> &'static str {
        match self {
            Self::Status => "status\n",
            Self::Ownership => "ownership\n",
            Self::Drain => "drain\n",
            Self::Undrain => "undrain\n",
            Self::Probes => "probes\n",
            Self::Explain => "explain\n",
            Self::Sessions => "sessions\n",
            Self::Fingerprint => "fingerprint\n",
        }
    }
}

impl ConnectorState {
    pub fn of(index: &Index) -> Option<Self> {
        let failure = index.gateway_refusal(None);
        index.is_connector().then(|| Self {
            failure: failure.map(|(reason, message)| Refusal::new(reason, message)),
        })
    }
}

impl List {
    pub fn of_pod(pod: PodView, warnings: Vec<String>) -> Self {
        Self {
            api_version: "v1".into(),
            kind: "List".into(),
            items: Vec::new(),
            warnings,
            why_not_xdp: BTreeMap::new(),
            open_node_ports: Vec::new(),
            sessions: Vec::new(),
            connector: None,
            pod: Some(pod),
        }
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.items
            .iter()
            .filter(move |it| it["kind"] == kind.name())
    }
}

impl Counters {
    pub(super) async fn read(dataplane: &Dataplane, edges: &Edges) -> anyhow::Result<Self> {
        let (dataplane, edge) = tokio::join!(dataplane.counters(), edges.counters());
        dataplane.map(|dataplane| Self { dataplane, edge })
    }

    pub fn apply(self, index: &mut Index) {
        index.set_counters(self.dataplane);
        index.set_edge_counters(self.edge);
    }
}

pub fn ask_status(state_dir: &Path) -> anyhow::Result<List> {
    ask(state_dir, Request::Status.line(), TIMEOUT)
}

pub fn is_listening(state_dir: &Path) -> bool {
    let connected = std::os::unix::net::UnixStream::connect(state::socket_path(state_dir));
    !connected.is_err_and(|it| {
        matches!(
            it.kind(),
            ErrorKind::NotFound | ErrorKind::ConnectionRefused
        )
    })
}

/// Whether a question failed because the agent is stuck. It is then not worth another.
pub fn has_timed_out(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<std::io::Error>())
        .is_some_and(|it| matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
}

pub fn ask_sessions(state_dir: &Path) -> anyhow::Result<Tunnel> {
    ask(state_dir, Request::Sessions.line(), BRIEF_TIMEOUT)
}

/// `None` if the agent runs from files and has no edge.
pub fn ask_fingerprint(state_dir: &Path) -> anyhow::Result<Option<Fingerprint>> {
    ask(state_dir, Request::Fingerprint.line(), TIMEOUT)
}

/// By the label of each object that the agent probes for.
pub fn ask_probes(state_dir: &Path) -> anyhow::Result<BTreeMap<String, HealthStatus>> {
    ask(state_dir, Request::Probes.line(), BRIEF_TIMEOUT)
}

/// Every other request is answered with the ownership that follows it.
pub fn ask_view(state_dir: &Path, request: Request) -> anyhow::Result<View> {
    ask(state_dir, request.line(), TIMEOUT)
}

/// For a command that can do without, and so must not wait for an agent that is stuck.
pub fn ask_view_briefly(state_dir: &Path) -> anyhow::Result<View> {
    ask(state_dir, Request::Ownership.line(), BRIEF_TIMEOUT)
}

/// `None` while the agent has no edge.
pub fn ask_edge(state_dir: &Path, question: &Question) -> anyhow::Result<Option<Explanation>> {
    let question = serde_json::to_string(question)?;
    if question.len() as u64 >= MAX_QUESTION_BYTES {
        bail!("the URL and the headers are too long; shorten them");
    }
    let request = format!("{}{question}\n", Request::Explain.line());
    ask(state_dir, &request, TIMEOUT)
}

fn ask<T: DeserializeOwned>(
    state_dir: &Path,
    request: &str,
    timeout: Duration,
) -> anyhow::Result<T> {
    let path = state::socket_path(state_dir);
    let shown = path.display();
    let mut stream =
        std::os::unix::net::UnixStream::connect(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "no agent is listening on {shown}; start `smartnat run`, or give its --state-dir"
            ),
            ErrorKind::PermissionDenied => anyhow!("not allowed to open {shown}; run this as root"),
            _ => anyhow!("cannot open {shown}: {error}"),
        })?;
    let mut answer = Vec::new();
    (stream.set_read_timeout(Some(timeout)))
        .and_then(|()| stream.write_all(request.as_bytes()))
        .and_then(|()| stream.read_to_end(&mut answer))
        .context("the agent did not answer")?;
    if let Ok(Failure { error }) = serde_json::from_slice(&answer) {
        bail!("{error}");
    }
    serde_json::from_slice(&answer).context("cannot understand the agent's answer")
}

/// `is_from_files` decides where a gateway without an edge has its key.
pub(super) fn serve(
    supervisor: &Supervisor,
    state_dir: &StateDir,
    parts: (Dataplane, Ha, Edges),
    (objects, is_from_files): (Readiness, bool),
) -> anyhow::Result<mpsc::Receiver<Query>> {
    let (queries, receiver) = mpsc::channel(1);
    listen(supervisor, state_dir, move |request, question: String| {
        let ((dataplane, ha, edges), objects, queries) =
            (parts.clone(), objects.clone(), queries.clone());
        async move {
            match request {
                Request::Status => return status(&dataplane, &edges, &queries).await,
                Request::Explain => {
                    let question = serde_json::from_str(&question)?;
                    return Ok(serde_json::to_vec(&edges.explain(question).await?)?);
                }
                Request::Probes => return Ok(serde_json::to_vec(&objects.health_checks())?),
                Request::Sessions => {
                    let tunnel = Tunnel {
                        sessions: edges.sessions().await,
                        connector: None,
                    };
                    return Ok(serde_json::to_vec(&tunnel)?);
                }
                Request::Fingerprint => {
                    let found = edges.fingerprint().await?;
                    ensure!(
                        found.is_some() || is_from_files,
                        "no edge runs on this node; start it, or give --kubeconfig"
                    );
                    return Ok(serde_json::to_vec(&found)?);
                }
                Request::Ownership => {}
                Request::Drain => ha.set_drained(true).await?,
                Request::Undrain => ha.set_drained(false).await?,
            }
            Ok(serde_json::to_vec(&view(&ha, &dataplane))?)
        }
    })?;
    Ok(receiver)
}

/// `handle` gets each request with its question, and returns the JSON.
pub fn listen<F: Future<Output = anyhow::Result<Vec<u8>>> + Send + 'static>(
    supervisor: &Supervisor,
    state_dir: &StateDir,
    handle: impl Fn(Request, String) -> F + Clone + Send + 'static,
) -> anyhow::Result<()> {
    let path = state_dir.free_socket_path()?;
    let context = || format!("cannot listen on {}", path.display());
    let listener = UnixListener::bind(&path).with_context(context)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600)).with_context(context)?;
    supervisor.spawn::<()>("status socket", async move {
        let mut clients = Clients::new();
        loop {
            let vacancy = clients.vacancy().await;
            match listener.accept().await {
                Ok((stream, _)) => clients.spawn(vacancy, None, |client| {
                    let answer = answer(stream, client, handle.clone());
                    async move {
                        if let Ok(Err(error)) = tokio::time::timeout(TIMEOUT, answer).await {
                            debug!("a command went away: {error}");
                        }
                    }
                }),
                Err(error) => {
                    warn!("cannot accept a command: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(())
}

async fn answer<F: Future<Output = anyhow::Result<Vec<u8>>>>(
    mut stream: UnixStream,
    client: Client,
    handle: impl FnOnce(Request, String) -> F,
) -> std::io::Result<()> {
    let mut request = String::new();
    let mut reader = BufReader::with_capacity(1024, (&mut stream).take(1024));
    reader.read_line(&mut request).await?;
    let mut question = String::new();
    if request == Request::Explain.line() {
        reader.get_mut().set_limit(MAX_QUESTION_BYTES);
        reader.read_line(&mut question).await?;
    }
    client.note_request();
    let answer = match Request::ALL.into_iter().find(|it| it.line() == request) {
        Some(request) => handle(request, question).await,
        None => Err(anyhow!(
            "the agent does not know this request; use the same version of smartnat"
        )),
    };
    let answer = answer.or_else(|error| {
        let error = format!("{error:#}");
        serde_json::to_vec(&Failure { error })
    })?;
    client.note_answer(answer.len());
    stream.write_all(&answer).await
}

async fn status(
    dataplane: &Dataplane,
    edges: &Edges,
    queries: &mpsc::Sender<Query>,
) -> anyhow::Result<Vec<u8>> {
    let (counters, sessions) = tokio::join!(Counters::read(dataplane, edges), edges.sessions());
    let (counters, (reply, receiver)) = (counters?, Reply::new(sessions));
    let stopping = "the agent is stopping";
    (queries.send(Query { counters, reply }).await.ok()).context(stopping)?;
    receiver.await.ok().context(stopping)?
}

fn view(ha: &Ha, dataplane: &Dataplane) -> View {
    let state = dataplane.state().borrow().clone();
    let pools = (state.programmed.iter()).flat_map(|it| &it.plan.floating.pools);
    let ownership = ha.ownership().borrow().clone();
    View {
        ownership: (*ownership).clone(),
        refused: refusals(
            ha.metrics(),
            "smartnat_peer_messages_refused_total",
            "reason",
        ),
        refused_bgp: refusals(
            ha.metrics(),
            "smartnat_bgp_messages_refused_total",
            "protocol",
        ),
        unkept: state.unkept.clone(),
        sources: pools
            .map(|(name, pool)| (name.clone(), pool.sources.clone()))
            .collect(),
    }
}

fn refusals(metrics: &Registry, name: &str, reason: &str) -> Vec<Refused> {
    let families = metrics.gather();
    let named = families.iter().filter(|family| family.name() == name);
    let counts = named.flat_map(|family| family.get_metric()).map(|series| {
        let label = |name: &str| {
            let label = series.get_label().iter().find(|it| it.name() == name);
            label.map(|it| it.value().to_owned()).unwrap_or_default()
        };
        Refused {
            peer: label("peer"),
            reason: label(reason),
            count: series.get_counter().get_value() as u64,
        }
    });
    counts.filter(|it| it.count > 0).collect()
}

impl Reply {
    pub fn new(sessions: Vec<SessionStatus>) -> (Self, oneshot::Receiver<anyhow::Result<Vec<u8>>>) {
        let (to, answer) = oneshot::channel();
        (Self { to, sessions }, answer)
    }

    /// `earlier` gives the nodes' entries and the conditions that an object had so far.
    pub fn send<'a>(
        self,
        index: &Index,
        mut warnings: Vec<String>,
        earlier: impl Fn(&Id) -> (&'a [NodeStatus], &'a [Condition]),
    ) {
        warnings.extend(index.local().and_then(|local| local.error.clone()));
        let now = Timestamp::now();
        let objects = || {
            index.outcomes().keys().filter_map(|id| {
                let (entries, conditions) = earlier(id);
                Some(index.to_json(id, &index.describe(id, entries, conditions, now)?.status))
            })
        };
        let interfaces = index.local().into_iter().flat_map(|it| &it.interfaces);
        let in_tc = interfaces.filter(|it| !it.reason.is_empty());
        let list = List {
            api_version: "v1".into(),
            kind: "List".into(),
            items: LazySequence(objects),
            warnings,
            why_not_xdp: in_tc
                .map(|it| (it.name.clone(), it.reason.clone()))
                .collect(),
            open_node_ports: (index.outcomes().iter())
                .filter(|(id, outcome)| id.kind == Kind::Service && outcome.warning.is_some())
                .map(|(id, _)| id.key.to_string())
                .collect(),
            sessions: self.sessions,
            connector: ConnectorState::of(index),
            pod: None,
        };
        let _ = self.to.send(serde_json::to_vec(&list).map_err(Into::into));
    }

    pub fn refuse(self, why: &'static str) {
        let _ = self.to.send(Err(anyhow!(why)));
    }
}

impl<F: Fn() -> I, I: Iterator<Item = Value>> Serialize for LazySequence<F> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

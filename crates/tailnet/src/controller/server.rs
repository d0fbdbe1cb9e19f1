//! Reads a Headscale server once for each reconciliation, and derives its conditions.

use std::collections::BTreeMap;
use std::sync::Arc;

use smartnat_api::tailnet::Spec;
use smartnat_api::tailnet::status::TailnetStatus;

use super::api_key;
use super::reason::{ConditionType, Reason};
use super::store::Store;
use super::verdict::{Verdict, Verdicts};
use crate::headscale::{Client, Error, LivePolicy, Node, PreAuthKey};
use crate::policy::Contents;
use crate::resource::Tailnet;

/// It is read after the objects, so it has every node that their pods report, unless that was
/// deleted.
pub struct ServerState {
    pub client: Client,
    pub nodes: Arc<Vec<Node>>,
    pub auth_keys: Vec<PreAuthKey>,
    /// The position of each of those keys.
    pub by_fingerprint: BTreeMap<String, usize>,
    pub policy: Result<LivePolicy, Error>,
    /// Of `policy`.
    pub contents: Contents,
}

const STEPS: [ConditionType; 4] = [
    ConditionType::ApiReachable,
    ConditionType::ApiKeyValid,
    ConditionType::HeadscaleCompatible,
    ConditionType::UsersUnique,
];

/// The verdicts are those of [`STEPS`]. After a step that fails, the others are unknown.
pub async fn inspect(
    store: &Store,
    tailnet: &Tailnet,
    spec: &Spec,
    status: &mut TailnetStatus,
) -> (Result<ServerState, Verdict>, Verdicts) {
    let mut verdicts = Vec::new();
    let server = read(store, tailnet, spec, status, &mut verdicts).await;
    if let Err(failure) = &server {
        match failure.reason {
            Reason::Unreachable => verdicts.clear(),
            Reason::Incompatible if verdicts.len() == 1 => verdicts.push(unchecked()),
            _ => {}
        }
        verdicts.push(failure.clone());
    }
    verdicts.resize_with(STEPS.len(), unchecked);
    (server, STEPS.into_iter().zip(verdicts).collect())
}

pub fn unchecked() -> Verdict {
    Verdict::unknown(
        Reason::NotChecked,
        "Headscale could not be asked; see the Tailnet's Ready condition",
    )
}

pub fn tag_known(tag: Option<&str>, server: Result<&ServerState, &Verdict>) -> Verdict {
    let Ok(server) = server else {
        return unchecked();
    };
    match (tag, &server.policy) {
        (None, _) => Verdict::no(Reason::NoTag, "it holds no tag"),
        (_, Err(error)) => Verdict::unknown(Reason::NotChecked, error.to_string()),
        (Some(tag), Ok(_)) if server.contents.defined_tags.contains(tag) => {
            Verdict::yes(Reason::Known, format!("Headscale's policy has {tag}"))
        }
        (Some(tag), Ok(_)) => Verdict::no(
            Reason::TagUnknown,
            format!(
                "Headscale's policy has no {tag} in tagOwners; add it with its grants, or set the \
                 Tailnet's spec.policy with mode: Apply"
            ),
        ),
    }
}

async fn read(
    store: &Store,
    tailnet: &Tailnet,
    spec: &Spec,
    status: &mut TailnetStatus,
    verdicts: &mut Vec<Verdict>,
) -> Result<ServerState, Verdict> {
    let version = Client::new(&spec.api_url, Default::default())
        .version()
        .await?;
    status.version = version.or_else(|| spec.version_hint.clone());
    verdicts.push(Verdict::yes(
        Reason::Reachable,
        format!("{} answers", spec.api_url),
    ));

    let access = api_key::sign_in(store, tailnet, spec).await?;
    status.api_key_expires_at = Some(access.lifetime.shown_expiry());
    verdicts.push(access.verdict);

    let client = access.client;
    let (nodes, auth_keys) = (client.nodes().await?, client.auth_keys().await?);
    let users = client.users().await?;
    let policy = client.policy().await;
    verdicts.push(Verdict::yes(
        Reason::Compatible,
        "it lists nodes, users and pre-auth keys",
    ));

    let mut names = BTreeMap::<_, u32>::new();
    for user in users.iter().filter(|it| !it.name.is_empty()) {
        *names.entry(&user.name).or_default() += 1;
    }
    let conflicts = names.values().map(|&count| u32::from(count > 1)).sum();
    status.user_conflicts = Some(conflicts);
    verdicts.push(match conflicts {
        0 => Verdict::yes(Reason::Unique, "no two users share a name"),
        _ => Verdict::no(
            Reason::DuplicateUsers,
            format!(
                "{conflicts} of the user names belong to more than one user, and Headscale rejects \
                 a policy that has such a name; see `headscale users list`"
            ),
        ),
    });
    let contents = policy.iter().find_map(|it| Contents::of(&it.policy));
    Ok(ServerState {
        contents: contents.unwrap_or_default(),
        client,
        nodes: Arc::new(nodes),
        by_fingerprint: (auth_keys.iter().enumerate())
            .filter_map(|(index, it)| Some((it.key.fingerprint()?, index)))
            .collect(),
        auth_keys,
        policy,
    })
}

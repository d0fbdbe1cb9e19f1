//! Reads a Headscale server once for each pass, and says what state it is in.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::api_key;
use super::store::Store;
use super::verdict::Verdict;
use crate::headscale::{Client, Error, LivePolicy, Node, PreAuthKey};
use crate::resource::Tailnet;
use smartnat_api::tailnet::Spec;
use smartnat_api::tailnet::status::TailnetStatus;

/// All of it was read after the egresses were.
pub struct Survey {
    pub client: Client,
    pub nodes: Arc<Vec<Node>>,
    pub auth_keys: Vec<PreAuthKey>,
    pub policy: Result<LivePolicy, Error>,
}

pub type Verdicts = Vec<(&'static str, Verdict)>;

const STEPS: [&str; 4] = [
    "ApiReachable",
    "ApiKeyValid",
    "HeadscaleCompatible",
    "UsersUnique",
];

/// The verdicts are those of [`STEPS`]. After a step that fails, the others are unknown.
pub async fn survey(
    store: &Store,
    tailnet: &Tailnet,
    spec: &Spec,
    status: &mut TailnetStatus,
) -> (Result<Survey, Verdict>, Verdicts) {
    let mut verdicts = Vec::new();
    let survey = read(store, tailnet, spec, status, &mut verdicts).await;
    if let Err(failure) = &survey {
        match failure.reason {
            "Unreachable" => verdicts.clear(),
            "Incompatible" if verdicts.len() == 1 => verdicts.push(unchecked()),
            _ => {}
        }
        verdicts.push(failure.clone());
    }
    verdicts.resize_with(STEPS.len(), unchecked);
    (survey, STEPS.into_iter().zip(verdicts).collect())
}

pub fn unchecked() -> Verdict {
    Verdict::unknown(
        "NotChecked",
        "Headscale could not be asked; see the Tailnet's Ready condition",
    )
}

async fn read(
    store: &Store,
    tailnet: &Tailnet,
    spec: &Spec,
    status: &mut TailnetStatus,
    verdicts: &mut Vec<Verdict>,
) -> Result<Survey, Verdict> {
    let version = Client::new(&spec.api_url, Default::default())
        .version()
        .await?;
    status.version = version.or_else(|| spec.version_hint.clone());
    verdicts.push(Verdict::yes(
        "Reachable",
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
        "Compatible",
        "it lists nodes, users and pre-auth keys",
    ));

    let mut names = BTreeMap::<_, u32>::new();
    for user in users.iter().filter(|it| !it.name.is_empty()) {
        *names.entry(&user.name).or_default() += 1;
    }
    let conflicts = names.values().map(|&count| u32::from(count > 1)).sum();
    status.user_conflicts = Some(conflicts);
    verdicts.push(match conflicts {
        0 => Verdict::yes("Unique", "no two users share a name"),
        _ => Verdict::no(
            "DuplicateUsers",
            format!(
                "{conflicts} of the user names belong to more than one user, and Headscale rejects \
                 a policy that has such a name; see `headscale users list`"
            ),
        ),
    });
    Ok(Survey {
        client,
        nodes: Arc::new(nodes),
        auth_keys,
        policy,
    })
}

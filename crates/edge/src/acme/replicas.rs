//! The entry that lists the replicas, so that an order knows whom to wait for.
//!
//! There are no heartbeats. An order strikes off a replica that does not serve its challenge in time,
//! and a replica joins again whenever it serves one.

use std::collections::BTreeSet;

use anyhow::Result;

use super::store::{Data, Store};

const KEY: &str = "replicas";
const FIELD: &str = "ids";
/// Bounds what a crash loop leaves behind. The oldest go first.
const MAX_REPLICAS: usize = 256;

pub async fn list(store: &dyn Store) -> Result<BTreeSet<String>> {
    let stored = store.get(KEY).await?;
    Ok(ids(stored.as_ref().map(|it| &it.data))
        .into_iter()
        .collect())
}

pub async fn join(store: &dyn Store, id: &str) -> Result<()> {
    edit(store, |ids| {
        if !ids.iter().any(|it| it == id) {
            ids.push(id.to_owned());
            ids.drain(..ids.len().saturating_sub(MAX_REPLICAS));
        }
    })
    .await
}

pub async fn remove(store: &dyn Store, gone: &BTreeSet<String>) -> Result<()> {
    edit(store, |ids| ids.retain(|it| !gone.contains(it))).await
}

async fn edit(store: &dyn Store, change: impl Fn(&mut Vec<String>)) -> Result<()> {
    let edit = |data: Option<&Data>| {
        let mut after = ids(data);
        change(&mut after);
        (after != ids(data)).then(|| [(FIELD.to_owned(), after.join(" "))].into())
    };
    store.update(KEY, edit).await.map(drop)
}

fn ids(data: Option<&Data>) -> Vec<String> {
    let text = data.and_then(|it| it.get(FIELD)).map_or("", String::as_str);
    text.split_whitespace().map(str::to_owned).collect()
}

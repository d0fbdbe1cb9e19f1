//! Where Secrets come from.

use std::path::PathBuf;

use kube::Client;

use super::store::Store;
use super::{cluster, files};
use crate::supervisor::Supervisor;

pub enum Source {
    /// Nothing will name a Secret.
    None,
    Files(PathBuf),
    /// With the only namespace to read, if there is one.
    Cluster(Client, Option<String>),
}

impl Source {
    pub fn start(&self, supervisor: &Supervisor, store: Store) -> anyhow::Result<()> {
        match self {
            Self::None => {}
            Self::Files(path) => files::start(supervisor, path, store)?,
            Self::Cluster(client, namespace) => {
                supervisor.spawn(
                    "Secrets",
                    cluster::run(client.clone(), namespace.clone(), store),
                );
            }
        }
        Ok(())
    }

    pub fn client(&self) -> Option<Client> {
        match self {
            Self::Cluster(client, _) => Some(client.clone()),
            Self::None | Self::Files(_) => None,
        }
    }
}

//! Who may be an edge. Whoever is gets the traffic of every host.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::User;
use rustix::fs::{XattrFlags, setxattr};
use smartnat_api::field::quote;
use smartnat_config::state::edge;
use tokio::net::UnixStream;
use tracing::warn;

const DEFAULT_NAME: &str = "smartnat-edge";
const ROOT: u32 = 0;

/// The one that is admitted beside root.
#[derive(Clone, Copy)]
pub struct Account(u32);

impl Account {
    pub fn find(given: Option<&str>) -> Result<Self> {
        let by_name = |name| Some(User::from_name(name).ok()??.uid.as_raw());
        let Some(name) = given.map(str::trim).filter(|it| !it.is_empty()) else {
            return Ok(Self(by_name(DEFAULT_NAME).unwrap_or(ROOT)));
        };
        let uid = name.parse().ok().or_else(|| by_name(name));
        uid.map(Self).with_context(|| {
            format!(
                "--edge-user: there is no account {}; create it, or give a number",
                quote(name)
            )
        })
    }

    /// In a cluster, the edge's pod mounts only its own folder, and keeps certificates in Secrets. A
    /// failure is no reason to stop forwarding.
    pub fn open_folders(self, state_dir: &Path, is_from_files: bool) {
        let closed = edge::close_the_rest(state_dir);
        let Self(uid @ 1..) = self else { return };
        if let Err(error) = closed.and_then(|()| edge::let_others_pass(state_dir)) {
            let folder = state_dir.display();
            warn!("cannot let the edge's account pass through {folder}: {error}");
        }
        if is_from_files && let Err(error) = edge::give_acme_folder(state_dir, uid) {
            warn!(
                "cannot give {} to the edge's account, which needs it for ACME: {error}; give the \
                 agent CAP_CHOWN, or make the folder yourself with the owner {uid}",
                edge::acme_path(state_dir).display()
            );
        }
    }

    /// Keeps others from even connecting. An ACL needs no capability, as giving the socket away would.
    /// Where the file system has none, the credentials alone decide.
    pub fn open_socket(self, path: &Path) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let Self(uid @ 1..) = self else { return Ok(()) };
        setxattr(
            path,
            "system.posix_acl_access",
            &acl(uid),
            XattrFlags::empty(),
        )
        .or_else(|_| fs::set_permissions(path, Permissions::from_mode(0o666)))
    }

    pub fn admit(self, stream: &UnixStream) -> Result<(), String> {
        match stream.peer_cred().map(|it| it.uid()) {
            Ok(uid) if uid == ROOT || uid == self.0 => Ok(()),
            Ok(uid) => Err(format!(
                "the user {uid} may not run an edge; start the agent with --edge-user {uid}, or \
                 the edge under the account that the agent admits"
            )),
            Err(error) => Err(format!("cannot tell who has connected: {error}")),
        }
    }
}

/// Lets the owner and `uid` read and write, in the layout of `linux/posix_acl_xattr.h`.
fn acl(uid: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    const READ_WRITE: u16 = 6;
    let [owner, user, group, mask, others]: [u16; 5] = [0x01, 0x02, 0x04, 0x10, 0x20];
    let mut bytes = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in [
        (owner, READ_WRITE, u32::MAX),
        (user, READ_WRITE, uid),
        (group, 0, u32::MAX),
        (mask, READ_WRITE, u32::MAX),
        (others, 0, u32::MAX),
    ] {
        bytes.extend([tag.to_le_bytes(), rights.to_le_bytes()].as_flattened());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

//! The CA: how it is reached, and the account that all replicas have there.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use instant_acme::{Account, AccountBuilder, BodyWrapper, NewAccount};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Mutex;

use super::options::Options;
use super::store::{Data, Store, digest};

const CREDENTIALS: &str = "account.json";
const CONTACT: &str = "contact";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Authority {
    pub directory: String,
    contact: Option<String>,
    connector: HttpsConnector<HttpConnector>,
    /// The key of the account's entry.
    key: String,
    /// Keeps this replica's first orders from making an account each.
    registering: Mutex<()>,
}

impl Authority {
    pub fn new(directory: &str, options: &Options) -> Result<Self> {
        let roots = match &options.acme_ca_file {
            Some(path) => file_roots(path)
                .with_context(|| format!("cannot use --acme-ca-file {}", path.display()))?,
            None => system_roots()?,
        };
        let tls = ClientConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        Ok(Self {
            directory: directory.to_owned(),
            contact: options.acme_email.as_ref().map(|it| format!("mailto:{it}")),
            connector: connector.https_only().enable_http1().wrap_connector(tcp),
            key: format!("account-{:016x}", digest(directory.as_bytes())),
            registering: Mutex::default(),
        })
    }

    /// The stored account, or else a new one.
    pub async fn account(&self, store: &dyn Store) -> Result<Account> {
        let contacts = Vec::from_iter(self.contact.as_deref());
        let registering = self.registering.lock().await;
        let mut stored = loop {
            if let Some(stored) = store.get(&self.key).await? {
                break stored;
            }
            let new = NewAccount {
                contact: &contacts,
                terms_of_service_agreed: true,
                only_return_existing: false,
            };
            let created = self.client().create(&new, self.directory.clone(), None);
            let (_, credentials) = created.await?;
            let data = Data::from([
                (CREDENTIALS.into(), serde_json::to_string(&credentials)?),
                (CONTACT.into(), contacts.concat()),
            ]);
            // If another replica was first, its account is the one.
            store.swap(&self.key, None, Some(data)).await?;
        };
        drop(registering);

        let credentials = stored.data.get(CREDENTIALS);
        let credentials = credentials.and_then(|it| serde_json::from_str(it).ok());
        let credentials = credentials.with_context(|| {
            format!("the account is damaged; delete {}", store.locate(&self.key))
        })?;
        let account = self.client().from_credentials(credentials).await?;
        if stored.data.insert(CONTACT.into(), contacts.concat()) != Some(contacts.concat()) {
            account.update_contacts(&contacts).await?;
            (store.swap(&self.key, Some(&stored.version), Some(stored.data))).await?;
        }
        Ok(account)
    }

    /// For an account that the CA no longer knows. The next order makes a new one.
    pub async fn forget_account(&self, store: &dyn Store) -> Result<()> {
        if let Some(stored) = store.get(&self.key).await? {
            store.swap(&self.key, Some(&stored.version), None).await?;
        }
        Ok(())
    }

    fn client(&self) -> AccountBuilder {
        let client: Client<_, BodyWrapper<Bytes>> =
            Client::builder(TokioExecutor::new()).build(self.connector.clone());
        Account::builder_with_http(Box::new(client))
    }
}

fn file_roots(path: &Path) -> Result<RootCertStore> {
    let bytes = std::fs::read(path)?;
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "there are no root certificates to verify the ACME server with; install ca-certificates, \
         or give --acme-ca-file"
    );
    Ok(roots)
}

//! A client of Headscale's REST API.

mod error;
mod model;
mod token;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Method, Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use ipnet::IpNet;
use jiff::Timestamp;
use rustls::{ClientConfig, RootCertStore};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

pub use self::error::Error;
pub use self::model::{LivePolicy, Node, PreAuthKey, User};
pub use self::token::Token;
use crate::text::excerpt;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: usize = 64 << 20;

/// It follows no redirect, which could take a key to another host, and keeps no idle connection.
static HTTP: LazyLock<legacy::Client<HttpsConnector<HttpConnector>, String>> =
    LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[expect(
            deprecated,
            reason = "it uses the cryptography of the Kubernetes client"
        )]
        let tls = ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(connector.https_or_http().enable_http1().build())
    });

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Client {
    url: String,
    key: Token,
}

impl Client {
    pub fn new(url: &str, key: Token) -> Self {
        let url = url.to_owned();
        Self { url, key }
    }

    /// Needs no key. `None` if the server answers with something else.
    pub async fn version(&self) -> Result<Option<String>> {
        match self.call::<Value>(Method::GET, "/version", None).await {
            Ok(answer) => Ok(answer["version"].as_str().map(excerpt)),
            Err(error @ Error::Unreachable(_)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub async fn create_api_key(&self, expires: Timestamp) -> Result<Token> {
        let body = json!({"expiration": expires.to_string()});
        self.field(Method::POST, "/api/v1/apikey", Some(body), "apiKey")
            .await
    }

    /// A key that is gone counts as expired.
    pub async fn expire_api_key(&self, prefix: &str) -> Result<()> {
        let body = json!({"prefix": prefix});
        self.remove(Method::POST, "/api/v1/apikey/expire", Some(body))
            .await
    }

    /// A key for ephemeral nodes is reusable. Any other admits one node.
    pub async fn create_auth_key(
        &self,
        tags: &[String],
        is_ephemeral: bool,
        expires: Timestamp,
    ) -> Result<PreAuthKey> {
        let body = json!({
            "reusable": is_ephemeral,
            "ephemeral": is_ephemeral,
            "expiration": expires.to_string(),
            "aclTags": tags,
        });
        self.field(Method::POST, "/api/v1/preauthkey", Some(body), "preAuthKey")
            .await
    }

    pub async fn auth_keys(&self) -> Result<Vec<PreAuthKey>> {
        self.field(Method::GET, "/api/v1/preauthkey", None, "preAuthKeys")
            .await
    }

    pub async fn expire_auth_key(&self, id: &str) -> Result<()> {
        let body = json!({"id": id});
        self.remove(Method::POST, "/api/v1/preauthkey/expire", Some(body))
            .await
    }

    pub async fn delete_auth_key(&self, id: u64) -> Result<()> {
        self.remove(Method::DELETE, &format!("/api/v1/preauthkey?id={id}"), None)
            .await
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.field(Method::GET, "/api/v1/node", None, "nodes").await
    }

    pub async fn delete_node(&self, id: u64) -> Result<()> {
        self.remove(Method::DELETE, &format!("/api/v1/node/{id}"), None)
            .await
    }

    /// Replaces all of the node's approved routes.
    pub async fn approve_routes(&self, id: u64, routes: &[IpNet]) -> Result<Node> {
        let path = format!("/api/v1/node/{id}/approve_routes");
        self.field(Method::POST, &path, Some(json!({"routes": routes})), "node")
            .await
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        self.field(Method::GET, "/api/v1/user", None, "users").await
    }

    pub async fn policy(&self) -> Result<LivePolicy> {
        match self.call(Method::GET, "/api/v1/policy", None).await {
            Err(error) if error.says("policy not found") => Ok(LivePolicy::unset()),
            other => other,
        }
    }

    pub async fn set_policy(&self, policy: &str) -> Result<()> {
        let body = json!({"policy": policy});
        let answer = self.call::<IgnoredAny>(Method::PUT, "/api/v1/policy", Some(body));
        answer.await.map(drop)
    }

    /// Changes nothing on the server.
    pub async fn check_policy(&self, policy: &str) -> Result<()> {
        let body = json!({"policy": policy});
        let answer = self.call::<IgnoredAny>(Method::POST, "/api/v1/policy/check", Some(body));
        answer.await.map(drop)
    }

    async fn remove(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        match self.call::<IgnoredAny>(method, path, body).await {
            // A bare 404 could be a proxy's, and proves nothing.
            Err(error) if error.says("key not found") || error.says("node not found") => Ok(()),
            Err(error) if error.says("record not found") => Ok(()),
            other => other.map(drop),
        }
    }

    /// One field of the answer. A missing field is an error, so that it is never read as an empty
    /// list.
    async fn field<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        name: &str,
    ) -> Result<T> {
        let answer: Value = self.call(method, path, body).await?;
        let value = match answer.get(name) {
            Some(Value::Null) => &json!([]),
            value => value.unwrap_or(&Value::Null),
        };
        T::deserialize(value).map_err(|_| Error::Unexpected(path.to_owned()))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let unreachable = |why: String| Error::Unreachable(format!("{}: {why}", self.url));
        let uri = format!("{}{path}", self.url).parse::<Uri>();
        let uri = uri.map_err(|error| unreachable(error.to_string()))?;
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .header(CONTENT_TYPE, "application/json");
        if path.starts_with("/api/") {
            request = request.header(AUTHORIZATION, format!("Bearer {}", self.key.reveal()));
        }
        // Only a key with a character that no header can hold makes this fail.
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let request = request.map_err(|_| Error::Unauthorized)?;
        let exchange = async {
            let (head, body) = HTTP.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY).collect().await;
            anyhow::Ok((
                head.status,
                body.map_err(|error| anyhow!(error))?.to_bytes(),
            ))
        };
        let (status, body) = timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| unreachable(format!("no answer within {TIMEOUT:?}")))?
            .map_err(|error| unreachable(error.root_cause().to_string()))?;
        if !status.is_success() {
            return Err(Error::of(status, &body, &self.key));
        }
        // The decoder's own message would quote the answer, which may be a key.
        serde_json::from_slice(&body).map_err(|_| Error::Unexpected(path.to_owned()))
    }
}

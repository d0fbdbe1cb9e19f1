//! A client of Headscale's REST API.

mod error;
mod model;

use std::fmt;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Uri};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

pub use self::error::Error;
pub use self::model::{LivePolicy, Node, PreAuthKey, User};
use super::{excerpt, http};

const TIMEOUT: Duration = Duration::from_secs(10);
const API_KEY_MARK: &str = "hskey-api-";
const PREFIX_LENGTH: usize = 12;

pub type Result<T> = std::result::Result<T, Error>;

/// An API key or a pre-auth key. It has no `Display`, and `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Token(String);

#[derive(Clone)]
pub struct Client {
    url: String,
    key: Token,
}

impl Token {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// What names a key in lists, where the rest is masked. It may contain hyphens.
    pub fn prefix(&self) -> Option<&str> {
        let mut marks = [API_KEY_MARK, "hskey-auth-"].into_iter();
        marks.find_map(|mark| self.0.strip_prefix(mark)?.get(..PREFIX_LENGTH))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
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

    pub async fn create_auth_key(&self, tag: &str, expires: Timestamp) -> Result<PreAuthKey> {
        let body = json!({
            "reusable": true,
            "ephemeral": true,
            "expiration": expires.to_string(),
            "aclTags": [tag],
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

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.field(Method::GET, "/api/v1/node", None, "nodes").await
    }

    pub async fn delete_node(&self, id: u64) -> Result<()> {
        self.remove(Method::DELETE, &format!("/api/v1/node/{id}"), None)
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

    /// The field must be there. An answer without its list is not an empty tailnet.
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
            .uri(uri.path())
            .header(HOST, uri.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, "application/json");
        if path.starts_with("/api/") {
            request = request.header(AUTHORIZATION, format!("Bearer {}", self.key.reveal()));
        }
        // Only a key with a character that no header can hold makes this fail.
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let request = request.map_err(|_| Error::Unauthorized)?;
        let (status, body) = timeout(TIMEOUT, http::send(&uri, request))
            .await
            .map_err(|_| unreachable(format!("no answer within {TIMEOUT:?}")))?
            .map_err(|error| unreachable(format!("{error:#}")))?;
        if !status.is_success() {
            return Err(Error::of(status, &body, &self.key));
        }
        // The decoder's own message would quote the answer, which may be a key.
        serde_json::from_slice(&body).map_err(|_| Error::Unexpected(path.to_owned()))
    }
}

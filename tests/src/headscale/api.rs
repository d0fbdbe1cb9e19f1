//! The double's routes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::state::{Key, Node, State};
use super::{Dialect, Exchange};
use crate::http::Message;

const ONLINE: Duration = Duration::from_secs(3);
const SOME_TIME: &str = "2026-01-01T00:00:00Z";

/// An error carries the HTTP status that the RFC 7807 dialect gives it.
type Answer = Result<Value, (u16, String)>;

impl State {
    pub(super) fn answer(&mut self, request: &Message) -> (u16, String) {
        let (method, path) = (&request.start[0], &request.start[1]);
        let body = serde_json::from_str(&request.body).unwrap_or_default();
        let bearer = request.headers.get("authorization");
        let is_bearer = |key: &Key| bearer == Some(&format!("Bearer {}", key.secret));
        let answer = match path.strip_prefix("/api/v1/") {
            None => self.unguarded(path, &body),
            Some(_)
                if !self
                    .api_keys
                    .iter()
                    .any(|it| is_bearer(it) && it.is_alive()) =>
            {
                Err((401, "Unauthorized".into()))
            }
            Some(rest) => self.rest(method, rest, &body),
        };
        let (status, answer) = match (answer, self.dialect) {
            (Ok(answer), _) => (200, answer.to_string()),
            (Err((401, text)), Dialect::Rpc) => (401, text),
            (Err((_, text)), Dialect::Rpc) => (
                500,
                json!({"code": 2, "message": text, "details": []}).to_string(),
            ),
            (Err((status, text)), Dialect::Problem) => {
                let problem =
                    json!({"title": "Error", "status": status, "errors": [{"message": text}]});
                (status, problem.to_string())
            }
        };
        if path.starts_with("/api/") {
            let (method, path, answer) = (method.clone(), path.clone(), answer.clone());
            (self.exchanges).push(Exchange {
                method,
                path,
                request: body,
                status,
                answer,
            });
        }
        (status, answer)
    }

    fn unguarded(&mut self, path: &str, body: &Value) -> Answer {
        let text = |name| body[name].as_str().unwrap_or_default();
        match path {
            "/version" => Ok(json!({"version": "v0.29.2"})),
            "/lab/register" => {
                let node = self.register(text("authKey"), text("hostname"));
                let node = node.map_err(|why| (401, why))?;
                if let Some((site, _)) = &self.site {
                    let (key, [v4, v6]) = (text("publicKey"), [0, 1].map(|i| node.addresses[i]));
                    site.router
                        .set(&format!("peer {key} allowed-ips {v4},{v6}"));
                }
                Ok(json!({"id": node.id, "addresses": node.addresses}))
            }
            "/lab/map" => {
                let node = self.nodes.iter_mut().find(|node| body["id"] == node.id);
                let node = node.ok_or((404, "node not found".into()))?;
                node.last_seen = Some(Instant::now());
                let tags = node.tags.clone();
                Ok(json!({"router": self.router_as_seen_by(&tags)}))
            }
            _ => Err((404, "Not Found".into())),
        }
    }

    fn rest(&mut self, method: &str, path: &str, body: &Value) -> Answer {
        let not_found = |what: &str| (404, format!("{what} not found"));
        let policy = body["policy"].as_str().unwrap_or_default();
        match (method, path) {
            ("POST", "apikey") => {
                let key = Key::new("api", self.api_keys.len() + 1, body);
                self.api_keys.push(key.clone());
                Ok(json!({"apiKey": key.secret}))
            }
            ("POST", "apikey/expire") => {
                let is_it =
                    |key: &&mut Key| body["prefix"] == key.secret["hskey-api-".len()..][..12];
                let key = self.api_keys.iter_mut().find(is_it);
                key.ok_or(not_found("record"))?.expire();
                Ok(json!({}))
            }
            ("POST", "preauthkey") => {
                let tags = body["aclTags"].as_array().cloned().unwrap_or_default();
                let is_tag = |it: &str| it.starts_with("tag:") && it == it.to_lowercase();
                if tags.is_empty() || !tags.iter().all(|it| it.as_str().is_some_and(is_tag)) {
                    return Err((
                        400,
                        "auth-key must be either tagged or owned by user".into(),
                    ));
                }
                let key = Key::new("auth", self.auth_keys.len() + 1, body);
                let mut shown = show_key(&key);
                shown["key"] = key.secret.clone().into();
                self.auth_keys.push(key);
                Ok(json!({"preAuthKey": shown}))
            }
            ("POST", "preauthkey/expire") => {
                let id = body["id"].as_str().and_then(|it| it.parse().ok());
                let key = self.auth_keys.iter_mut().find(|it| id == Some(it.id));
                key.ok_or(not_found("auth-key"))?.expire();
                Ok(json!({}))
            }
            ("GET", "preauthkey") => {
                Ok(json!({"preAuthKeys": self.auth_keys.iter().map(show_key).collect::<Value>()}))
            }
            ("GET", "node") => {
                Ok(json!({"nodes": self.nodes.iter().map(|it| self.show(it)).collect::<Value>()}))
            }
            ("DELETE", _) => {
                let at = self
                    .nodes
                    .iter()
                    .position(|it| path == format!("node/{}", it.id));
                self.nodes.remove(at.ok_or(not_found("node"))?);
                Ok(json!({}))
            }
            ("GET", "user") => {
                let users = self.users.iter().zip(1..);
                let users = users.map(|(name, id)| json!({"id": format!("{id}"), "name": name}));
                Ok(json!({"users": users.collect::<Value>()}))
            }
            ("GET", "policy") => match &self.policy {
                Some(text) if self.is_in_file_mode => {
                    Ok(json!({"policy": text, "updatedAt": null}))
                }
                Some(text) => Ok(json!({"policy": text, "updatedAt": SOME_TIME})),
                None => Err((
                    500,
                    "loading ACL from database: acl policy not found".into(),
                )),
            },
            ("PUT", "policy") if self.is_in_file_mode => Err((
                400,
                "update is disabled for modes other than 'database'".into(),
            )),
            ("PUT", "policy") => {
                self.set_policy(policy).map_err(|why| (400, why))?;
                Ok(json!({"policy": policy, "updatedAt": SOME_TIME}))
            }
            ("POST", "policy/check") => {
                self.check_policy(policy).map_err(|why| (400, why))?;
                Ok(json!({}))
            }
            _ => Err((404, "Not Found".into())),
        }
    }

    fn show(&self, node: &Node) -> Value {
        let texts =
            |routes: &[ipnet::IpNet]| routes.iter().map(ToString::to_string).collect::<Value>();
        json!({
            "id": node.id.to_string(),
            "name": node.name,
            "givenName": node.name,
            "ipAddresses": node.addresses,
            "tags": node.tags,
            "online": node.last_seen.is_some_and(|it| it.elapsed() < ONLINE),
            "preAuthKey": node.key.map(|id| show_key(&self.auth_keys[id - 1])),
            "availableRoutes": texts(&node.available),
            "approvedRoutes": texts(&node.approved),
            "subnetRoutes": texts(&node.approved),
        })
    }
}

fn show_key(key: &Key) -> Value {
    json!({
        "user": null,
        "id": key.id.to_string(),
        "key": key.masked(),
        "reusable": key.request["reusable"] == true,
        "ephemeral": key.request["ephemeral"] == true,
        "expiration": key.expires.to_string(),
        "aclTags": key.request["aclTags"],
    })
}

//! The double's routes.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::keys::Key;
use super::node::Node;
use super::state::State;
use super::{Dialect, Exchange};
use crate::http::Message;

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
            (Err((400, text)), Dialect::Rpc) if path.ends_with("/policy/check") => (
                400,
                json!({"code": 3, "message": text, "details": []}).to_string(),
            ),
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
                let node = self.register_machine(text("authKey"), text("name"), text("publicKey"));
                Ok(node.map_err(|why| (401, why))?.id.into())
            }
            "/lab/map" => {
                let hostinfo = serde_json::from_value(body.clone());
                let netmap = self.poll(&hostinfo.map_err(|it| (400, it.to_string()))?);
                Ok(json!(netmap.map_err(|why| (404, why))?))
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
                let keys = self.auth_keys.iter().filter(|it| !it.is_deleted);
                Ok(json!({"preAuthKeys": keys.map(show_key).collect::<Value>()}))
            }
            ("GET", "node") => {
                Ok(json!({"nodes": self.nodes.iter().map(|it| self.show(it)).collect::<Value>()}))
            }
            ("POST", _) if path.ends_with("/approve_routes") => {
                let is_it = |it: &Node| path == format!("node/{}/approve_routes", it.id);
                let at = self.nodes.iter().position(is_it).ok_or(not_found("node"))?;
                self.nodes[at].approved = routes(&body["routes"])?;
                Ok(json!({"node": self.show(&self.nodes[at])}))
            }
            ("DELETE", _) if let Some(id) = path.strip_prefix("preauthkey?id=") => {
                let key = self
                    .auth_keys
                    .iter_mut()
                    .find(|it| id.parse() == Ok(it.id) && !it.is_deleted);
                key.ok_or(not_found("auth-key"))?.is_deleted = true;
                Ok(json!({}))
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
        let texts = |routes: &[IpNet]| routes.iter().map(ToString::to_string).collect::<Value>();
        let user = (self.users.iter().zip(1..)).find(|(name, _)| node.user.as_ref() == Some(name));
        json!({
            "id": node.id.to_string(),
            "name": node.name,
            "givenName": node.given_name,
            "user": user.map(|(name, id)| json!({"id": format!("{id}"), "name": name})),
            "ipAddresses": node.addresses,
            "tags": node.tags,
            "online": node.is_online(),
            "preAuthKey": node.key.map(|id| &self.auth_keys[id - 1]).filter(|it| !it.is_deleted).map(show_key),
            "availableRoutes": texts(&node.available),
            "approvedRoutes": texts(&node.approved),
            "subnetRoutes": texts(&self.primary_routes(node)),
        })
    }
}

/// Either default route brings the other. A route need not be advertised.
fn routes(list: &Value) -> Result<Vec<IpNet>, (u16, String)> {
    let mut routes = Vec::new();
    for route in list.as_array().into_iter().flatten() {
        let prefix = route.as_str().and_then(|it| it.parse::<IpNet>().ok());
        match prefix.ok_or((400, format!("parsing route {route}")))? {
            all if all.prefix_len() == 0 => {
                routes.extend([IpNet::V4(Default::default()), IpNet::V6(Default::default())]);
            }
            prefix => routes.push(prefix),
        }
    }
    routes.sort();
    routes.dedup();
    Ok(routes)
}

fn show_key(key: &Key) -> Value {
    json!({
        "user": null,
        "id": key.id.to_string(),
        "key": key.masked(),
        "reusable": key.request["reusable"] == true,
        "ephemeral": key.request["ephemeral"] == true,
        "used": key.is_used,
        "expiration": key.expires.to_string(),
        "aclTags": key.request["aclTags"],
    })
}

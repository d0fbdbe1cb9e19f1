//! The hosts, paths and backends of an Ingress.
//!
//! What has an error is read as widely as it may have been meant, since it stays as a closed route.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use crate::field::Field;
use crate::mapping::ServicePort;
use crate::nginx::Annotations;
use crate::route::{PathMatch, path_regex};
use crate::routing::{ANY_HOST, HostName, HostRules, Rule};
use crate::upstream::Upstream;
use crate::values;

const MAX_RULES: usize = 4096;
const MAX_PATH: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
}

pub struct Reader<'a> {
    pub annotations: &'a Annotations,
    pub warnings: Vec<String>,
}

impl Reader<'_> {
    pub fn hosts(&mut self, spec: &Field) -> Vec<HostRules> {
        let (mut hosts, mut positions) = (Vec::<HostRules>::new(), HashMap::new());
        for item in spec.get("rules").items(MAX_RULES) {
            let (host, http) = (item.get("host"), item.get("http"));
            let is_sound = item.closed(&["host", "http"]);
            let name = match host.text().as_deref() {
                None | Some("") if is_sound => Some(ANY_HOST.into()),
                _ => host.parse(values::host_pattern),
            };
            let paths = match http.closed(&["paths"]) {
                true => http.get("paths").required("list a path").items(MAX_RULES),
                false => Vec::new(),
            };
            let rules: Vec<_> = paths.iter().map(|it| self.rule(it)).collect();
            let Some(name) = name else { continue };
            let position = *positions.entry(name).or_insert_with_key(|name| {
                hosts.push(empty_host(name, &host));
                hosts.len() - 1
            });
            hosts[position].rules.extend(rules);
        }
        let fallback = spec.get("defaultBackend");
        if hosts.is_empty() && fallback.is_absent() {
            spec.get("rules").require("give rules or a defaultBackend");
        }
        if !fallback.is_absent() {
            // As with ingress-nginx, an Ingress with rules takes no requests for other hosts.
            if spec.get("rules").value().get(0).is_none() {
                hosts.push(empty_host(ANY_HOST, &fallback));
            }
            let rule = Rule {
                path: PathMatch::Prefix("".into()),
                is_fallback: true,
                written_length: None,
                upstream: backend(&fallback),
                field: path_of(&fallback).into(),
                options: self.annotations.options_at("/"),
                rewrite: None,
            };
            hosts.iter_mut().for_each(|it| it.rules.push(rule.clone()));
        }
        hosts.iter_mut().for_each(|it| it.rules.shrink_to_fit());
        self.add_certificates(&spec.get("tls"), &mut hosts);
        hosts
    }

    fn rule(&mut self, item: &Field) -> Rule {
        item.closed(&["path", "pathType", "backend"]);
        let (path, kind) = (item.get("path"), item.get("pathType"));
        let kind = kind.required("write Prefix, Exact or ImplementationSpecific");
        let kind = (kind.parse(path_type)).unwrap_or(PathType::ImplementationSpecific);
        let text = path.text().filter(|it| !it.is_empty());
        if text.is_none() && kind != PathType::ImplementationSpecific {
            path.reject("is missing or empty; write one like /api".into());
        }
        let text = text.unwrap_or_else(|| "/".into());
        let uses_regex = self.annotations.uses_regex;
        let mut written_length = None;
        let matched = path_match(&text, kind, uses_regex).unwrap_or_else(|complaint| {
            path.reject_value(&complaint);
            written_length = Some(text.len());
            plain_start(&text)
        });
        if !uses_regex && text.contains('*') {
            let message = "its * matches only itself; use pathType Prefix without it, or the \
                           annotation nginx.ingress.kubernetes.io/use-regex";
            self.warnings.push(path.error(message).to_string());
        }
        let rewrite = self
            .annotations
            .rewrite(&text)
            .map_err(|it| path.reject(it));
        let target = item.get("backend").required("name a Service and its port");
        Rule {
            path: matched,
            is_fallback: false,
            written_length,
            upstream: backend(&target),
            field: path_of(&target).into(),
            options: self.annotations.options_at(&text),
            rewrite: rewrite.ok().flatten().map(Box::new),
        }
    }

    fn add_certificates(&mut self, list: &Field, hosts: &mut [HostRules]) {
        let (mut named, mut unnamed, mut first) = (HashMap::new(), None, None);
        for item in list.items(MAX_RULES) {
            item.closed(&["hosts", "secretName"]);
            let secret = item.get("secretName").parse(|text| match text {
                "" => Ok(None),
                _ => values::name(text).map(|it| Some(Box::<str>::from(it))),
            });
            let (secret, names) = (secret.flatten(), item.get("hosts").items(MAX_RULES));
            if names.is_empty() {
                unnamed.get_or_insert(secret.clone());
            }
            for name in names.iter().filter_map(|it| it.parse(values::host_pattern)) {
                named.entry(name).or_insert(secret.clone());
            }
            first.get_or_insert(secret);
        }
        for host in &mut *hosts {
            let HostName::Full(name) = &host.name else {
                continue;
            };
            let wildcard = name.split_once('.').map(|(_, it)| format!("*.{it}"));
            let listed = named.get(&**name).or_else(|| named.get(&wildcard?));
            let any = first.as_ref().filter(|_| &**name == ANY_HOST);
            host.is_listed_for_tls = listed.is_some();
            host.secret = listed.or(unnamed.as_ref()).or(any).cloned().flatten();
        }
        if first.is_some()
            && hosts
                .iter()
                .all(|it| !it.is_listed_for_tls && it.secret.is_none())
        {
            let message = "lists none of the hosts of spec.rules, so it has no effect";
            self.warnings.push(list.error(message).to_string());
        }
    }
}

fn empty_host(name: &str, field: &Field) -> HostRules {
    HostRules {
        name: HostName::Full(name.into()),
        field: path_of(field).into(),
        secret: None,
        is_listed_for_tls: false,
        rules: Vec::new(),
    }
}

fn path_of(field: &Field) -> String {
    field.error("").path
}

fn path_type(text: &str) -> Result<PathType, String> {
    match text.to_ascii_lowercase().as_str() {
        "exact" => Ok(PathType::Exact),
        "prefix" => Ok(PathType::Prefix),
        "implementationspecific" => Ok(PathType::ImplementationSpecific),
        _ => Err("is not a path type; write Prefix, Exact or ImplementationSpecific".into()),
    }
}

fn path_match(text: &str, kind: PathType, is_regex: bool) -> Result<PathMatch, String> {
    if !text.starts_with('/') {
        return Err("is not an absolute path; start it with /".into());
    }
    if text.len() > MAX_PATH {
        return Err(format!("is too long; use up to {MAX_PATH} bytes"));
    }
    if is_regex {
        let matched = PathMatch::regex(text);
        // It is also checked alone, or a stray parenthesis could end the group around it.
        let is_sound = matches!(&matched, PathMatch::Regex(whole)
            if path_regex(text).is_some() && path_regex(whole).is_some());
        return is_sound.then_some(matched).ok_or_else(|| {
            "is not a regular expression that the edge can run; correct it, and use no \
             look-around or backreference"
                .into()
        });
    }
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.map_err(|_| "is not UTF-8 once it is decoded; correct its % escapes")?;
    if decoded.contains("//") || decoded.split('/').any(|it| it == "." || it == "..") {
        return Err("would match no request; remove //, /./ and /../ from it".into());
    }
    Ok(match kind {
        PathType::Exact => PathMatch::Exact(decoded.into()),
        PathType::ImplementationSpecific if decoded != "/" => PathMatch::StartsWith(decoded.into()),
        _ => PathMatch::Prefix(decoded.trim_end_matches('/').into()),
    })
}

/// Matches every request that a path with an error may have been meant for.
fn plain_start(text: &str) -> PathMatch {
    let text = text.trim_start_matches(['^', '/']);
    let is_plain = |it: char| it.is_alphanumeric() || "/-_~".contains(it);
    let plain = text.split(|it| !is_plain(it)).next().unwrap_or_default();
    let plain = plain.split("//").next().unwrap_or_default();
    match plain[..plain.floor_char_boundary(MAX_PATH)].trim_end_matches('/') {
        "" => PathMatch::Prefix("".into()),
        plain => PathMatch::StartsWith(format!("/{plain}").into()),
    }
}

fn backend(field: &Field) -> Upstream {
    let service = field.get("service");
    if !field.closed(&["service", "resource"]) {
        return Upstream::None;
    }
    if service.is_absent() && !field.get("resource").is_absent() {
        return Upstream::Resource;
    }
    let service = service.required("name a Service and its port");
    let read = || {
        service.closed(&["name", "port"]).then_some(())?;
        let name = service
            .get("name")
            .required("name a Service of this namespace");
        let port = service.get("port").required("give its number or its name");
        let (name, is_sound) = (name.parse(values::name), port.closed(&["number", "name"]));
        let (number, port_name) = (port.get("number"), port.get("name"));
        if is_sound && number.is_absent() == port_name.is_absent() {
            port.reject("needs exactly one of number and name".into());
        }
        let named = port_name
            .parse(values::name)
            .map(|it| ServicePort::Name(it.into()));
        let port = number
            .parse(values::port)
            .map(ServicePort::Number)
            .or(named)?;
        let name = name?.into();
        Some(Upstream::Service { name, port })
    };
    read().unwrap_or(Upstream::None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_has_ascii_classes_and_no_byte_escapes_its_dot() {
        let Ok(PathMatch::Regex(pattern)) = path_match(r"/é/\w{32}/.+$", PathType::Prefix, true)
        else {
            panic!("it is refused");
        };
        let matches = |id: &str| {
            let path = format!("/é/{}/a\nb", id.repeat(32));
            path_regex(&pattern).unwrap().is_match(path.as_bytes())
        };
        assert_eq!(["A", "é"].map(matches), [true, false]);
    }

    #[test]
    fn an_accepted_path_is_normalised_and_a_refused_one_still_covers_its_start() {
        let parts = [
            "/", "a", ".", "%2e", "%2F", "%ff", "é", "(", ")", "*", "|", "^",
        ];
        let mut random = fastrand::Rng::with_seed(14);
        for round in 0..2000 {
            let count = random.usize(..5);
            let tail: String = (0..count).map(|_| random.choice(parts).unwrap()).collect();
            let text = format!("/admin{tail}");
            match path_match(&text, PathType::Prefix, round % 10 == 0) {
                Ok(PathMatch::Prefix(path)) => assert!(
                    path.split('/')
                        .skip(1)
                        .all(|it| !["", ".", ".."].contains(&it)),
                    "{text}"
                ),
                Ok(PathMatch::Regex(pattern)) => {
                    let found = path_regex(&pattern).unwrap().find(b"/x/admin");
                    assert!(found.is_none_or(|it| it.start() == 0), "{text}");
                }
                _ => assert!(
                    matches!(plain_start(&text), PathMatch::StartsWith(it) if text.starts_with(&*it)),
                    "{text}"
                ),
            }
        }
    }
}

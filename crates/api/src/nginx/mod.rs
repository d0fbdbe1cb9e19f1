//! Translates the annotations of ingress-nginx into a traffic policy and route options.

mod auth;
mod catalog;
mod client_certificate;
mod cors;
mod headers;
mod proxy;
mod reply;
mod rewrite;
mod rules;
mod settings;
mod snippet;
mod sources;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod vendors;

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_policy::{Document, Needs};

use self::rules::Rules;
pub use self::settings::PREFIX;
use self::settings::Settings;
use self::snippet::Snippet;
pub use self::spec::is_acme_challenge;
use crate::field::Field;
use crate::route::{RouteOptions, Transport};

/// What the annotations of one Ingress ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    /// `whitelist-source-range`. `None` admits everyone.
    pub sources: Option<Arc<BTreeSet<IpNet>>>,
    /// Its `redirects_to_https` is `force-ssl-redirect`. A route takes [`Self::options_at`].
    pub options: RouteOptions,
    /// `ssl-redirect: false`. Otherwise a host that `spec.tls` lists redirects.
    pub allows_http: bool,
    pub transport: Transport,
    /// `use-regex` or `rewrite-target`: each path is a regular expression, which is anchored at the
    /// start and ignores case.
    pub uses_regex: bool,
    /// `ssl-passthrough`.
    pub passes_tls_through: bool,
    /// It is rejected, and must add no route: a closed one could shadow the main Ingress.
    pub is_canary: bool,
    /// It runs before the Ingress's TrafficPolicies. `auth-tls-*` is its `terminate-tls`.
    pub policy: Option<(Document, Needs)>,
    /// One for each annotation that restricts nobody and has no effect here.
    pub warnings: Vec<String>,
    rewrite_target: Option<String>,
}

impl Annotations {
    /// Reads `metadata.annotations`. One that is wrong, or unknown and may restrict, is rejected.
    pub fn read(annotations: &Field, namespace: &str) -> Self {
        let settings = Settings::new(annotations, namespace);
        let mut rules = Rules::default();
        let mut read = Self {
            sources: sources::allowed(&settings),
            allows_http: settings.flag("ssl-redirect") == Some(false),
            passes_tls_through: settings.is_on("ssl-passthrough"),
            is_canary: catalog::is_canary(&settings),
            ..Self::default()
        };
        read.options.redirects_to_https = settings.is_on("force-ssl-redirect");
        if read.passes_tls_through {
            // The pod ends TLS, whatever this says.
            settings.field("backend-protocol");
            rules.on_connect(sources::denial(&settings));
        } else {
            read.read_http(&settings, &mut rules);
        }
        catalog::judge_unread(&settings, read.passes_tls_through);
        match rules.check("annotations", namespace) {
            Ok(policy) => read.policy = policy,
            Err(error) => annotations.reject(error),
        }
        read.warnings = settings.into_warnings();
        read
    }

    /// The options of the route of this path.
    pub fn options_at(&self, path: &str) -> RouteOptions {
        let mut options = self.options.clone();
        options.redirects_to_https &= !is_acme_challenge(path);
        if let Some(cookie) = &mut options.affinity {
            proxy::default_cookie_path(cookie, if self.uses_regex { "/" } else { path });
        }
        options
    }

    /// The policy that applies `rewrite-target` on the route of this path. It runs after all others.
    pub fn rewrite(&self, path: &str) -> Result<Option<Document>, String> {
        match &self.rewrite_target {
            Some(target) => rewrite::document(path, target),
            None => Ok(None),
        }
    }

    /// The rules are added in the order in which they run.
    fn read_http(&mut self, settings: &Settings, rules: &mut Rules) {
        let mut snippet = Snippet::read(settings);
        proxy::read_options(settings, &mut self.options);
        if let Some(host) = snippet.upstream_host.take() {
            self.options.upstream_host = Some(host);
        }
        self.transport = proxy::transport(settings);
        self.rewrite_target = settings.parse("rewrite-target", rewrite::target);
        // A refused value counts too, or the closed route would miss the requests that were meant for it.
        let is_given = |name| settings.field(name).is_some();
        self.uses_regex = settings.flag("use-regex").unwrap_or(is_given("use-regex"))
            || is_given("rewrite-target");

        rules.on_request([], sources::denial(settings));
        client_certificate::translate(settings, rules);
        rules.on_request([], cors::action(settings));
        snippet.headers.translate_response(rules);
        reply::app_root(settings, self.uses_regex, rules);
        let reply = snippet.reply.take().or(reply::redirect(settings));
        let unless_challenge = spec::unless_acme_challenge(settings.spec());
        if let Some(reply) = reply {
            rules.on_request(unless_challenge.clone(), [reply.action(&snippet.headers)]);
        }
        sources::limit_rate(settings, rules);
        let auth = auth::Authentication::read(settings);
        if auth.has_passwords() {
            snippet.headers.hide_unless_set("authorization");
        }
        auth.translate(&mut self.sources, unless_challenge, rules);
        if let Some(prefix) = settings.parse("x-forwarded-prefix", headers::value) {
            snippet.headers.set_request("x-forwarded-prefix", prefix);
        }
        snippet.headers.translate_request(rules);
    }
}

//! `smartnat connect URL`: one Tunnel, made from the command line.

use std::io::Write;

use anyhow::{Result, anyhow, bail};
use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::service::Service;
use smartnat_api::status::Reason;
use smartnat_api::upstream::{Scheme, Upstream, Url};
use smartnat_api::{Details, field};
use smartnat_core::index::Index;
use tracing::warn;

use super::connector::{Connector, Start};
use super::options::Options;
use crate::edge::secrets::Source;

const NAMESPACE: &str = "default";
const NAME: &str = "command";

pub async fn run(
    start: Start<'_>,
    upstream: &str,
    stop: impl Future<Output = ()> + Send + Unpin,
) -> Result<()> {
    // It is not quoted, since someone may have given the key in its place.
    let url = Url::parse(upstream.trim(), Scheme::Http).map_err(|why| anyhow!("the URL {why}"))?;
    if let Err(refusal) = &start.key.key {
        bail!("{}", refusal.message);
    }
    let (options, user) = (start.options, nix::unistd::getuid().to_string());
    let name = options.subdomain.as_deref().or(options.domain.as_deref());
    let site = start.site(&[
        &start.host_id()?,
        &user,
        &url.to_string(),
        name.unwrap_or_default(),
    ]);
    let (tunnel, service) = objects(url, options, &site)?;
    let mut connector = Connector::start(start, &site, Source::None)?;
    let id = Kind::Tunnel.id(Key::new(NAMESPACE, NAME));
    connector.index.set_service(id.key.clone(), service);
    connector.index.set_object(id.clone(), Some(tunnel));
    let (mut shown, mut is_stopping) = (Shown::default(), false);
    let mut stop = stop.boxed();
    while !connector.links.has_stopped() {
        connector.reconcile(true)?;
        if !connector.index.take_changed().is_empty() && !is_stopping {
            shown.update(&mut connector.index, &id);
        }
        tokio::select! {
            () = &mut stop => {
                if std::mem::replace(&mut is_stopping, true) {
                    stop = std::future::ready(()).boxed();
                    break;
                }
                // A second Ctrl-C does not wait.
                stop = crate::agent::stop_signal()?.boxed();
                connector.begin_drain(true);
            }
            _ = connector.next_event() => {}
        }
    }
    connector.stop(stop).await;
    Ok(())
}

/// A Tunnel reads a bare name as that of a Service, so such a name gets an ExternalName.
fn objects(mut url: Url, options: &Options, uid: &str) -> Result<(Object, Option<Service>)> {
    let is_named = options.subdomain.is_some() || options.domain.is_some();
    let mut spec = match url.scheme {
        Scheme::Http => json!({"protocol": "http"}),
        // Nothing on this host has a certificate that could be checked.
        Scheme::Https if is_loopback(&url.host) => {
            json!({"protocol": "http", "upstream": {"tls": {"verify": false}}})
        }
        Scheme::Https => json!({"protocol": "http"}),
        Scheme::Tls => json!({"protocol": "tls", "tlsTermination": {"terminateAt": "upstream"}}),
        Scheme::Tcp | Scheme::Udp if is_named => bail!(
            "a {} URL gets a port and no name; remove --subdomain and --domain",
            url.scheme
        ),
        Scheme::Tcp | Scheme::Udp => json!({"protocol": url.scheme.to_string()}),
    };
    let service = matches!(url.upstream(NAMESPACE), Upstream::Service { .. }).then(|| {
        let host = std::mem::replace(&mut url.host, NAME.into());
        field::read(
            &json!({"spec": {"type": "ExternalName", "externalName": host}}),
            Service::read,
        )
        .0
    });
    spec["upstream"]["url"] = url.to_string().into();
    spec["allowedSources"] =
        Value::from_iter(options.allowed_sources.iter().map(ToString::to_string));
    (spec["subdomain"], spec["domain"]) = (json!(options.subdomain), json!(options.domain));
    let tunnel = Object::read(
        Kind::Tunnel,
        &json!({"metadata": {"name": NAME, "uid": uid, "generation": 1}, "spec": spec}),
    );
    match &tunnel.spec {
        Ok(_) => Ok((tunnel, service)),
        Err(why) => bail!("cannot publish that URL: {why}"),
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|it| it.is_loopback())
}

/// What has been printed, so that only a change is.
#[derive(Default)]
struct Shown {
    url: String,
    problem: Option<(Reason, String)>,
}

impl Shown {
    fn update(&mut self, index: &mut Index, id: &Id) {
        match index.connector_verdict(id) {
            None => index.await_dataplane(id.clone()),
            Some((Reason::Programmed, _)) => {
                self.problem = None;
                let status = index
                    .describe(id, &[], &[], Timestamp::now())
                    .map(|it| it.status.details);
                if let Some(Details::Tunnel(details)) = status
                    && details.url != std::mem::replace(&mut self.url, details.url.clone())
                {
                    let _ = writeln!(std::io::stdout(), "{}", self.url);
                }
            }
            Some(problem) if self.problem.as_ref() == Some(&problem) => {}
            Some(problem) => {
                // The link has logged why it has no session.
                if index.gateway_refusal(None).is_none() {
                    warn!("{}: {}", problem.0, problem.1);
                }
                self.problem = Some(problem);
            }
        }
    }
}

//! What the edges have found out about a Domain's DNS records and its certificate.

use jiff::Timestamp;
use smartnat_api::domain::{CertificateDetails, DomainDetails, DomainNode};
use smartnat_api::kind::Id;

use super::condition::{CERTIFICATE_READY, DNS_READY, Observation};
use crate::edge::Certificate;
use crate::index::Index;

type Conditions = Vec<(&'static str, Option<Observation<String>>)>;

impl Index {
    /// Adds the nodes' entries and the certificate, and returns the conditions beside Ready.
    pub(super) fn complete_domain(
        &self,
        id: &Id,
        details: &mut DomainDetails,
        now: Timestamp,
    ) -> Conditions {
        let Some(host) = self.compiled.plan.edge.hosts.get(&*details.domain) else {
            return Vec::new();
        };
        let stored = self.edge.stored_domains.get(&id.key).into_iter().flatten();
        let stored = stored.filter(|it| self.snapshot.nodes.contains_key(&it.name));
        let others = stored.filter(|it| !(self.edge.is_known && self.is_local(&it.name)));
        details.nodes = others
            .cloned()
            .chain(self.own_domain_entry(&details.domain))
            .collect();
        details.nodes.sort_by(|a, b| a.name.cmp(&b.name));

        // Clients may reach any node, so the first certificate to expire counts.
        let expiries = details
            .nodes
            .iter()
            .filter_map(|it| it.not_after.parse().ok());
        let expiry: Option<Timestamp> = expiries.min();
        details.certificate = expiry.map(|it| CertificateDetails {
            not_after: format!("{it:.0}"),
        });
        let mut conditions = vec![(DNS_READY, Some(dns(details)))];
        if host.certificate != Certificate::None {
            let observation = certificate(details, &host.certificate, expiry, now);
            conditions.push((CERTIFICATE_READY, Some(observation)));
        }
        conditions
    }

    fn own_domain_entry(&self, name: &str) -> Option<DomainNode> {
        let edge = self.edge.state.as_ref()?;
        edge.table.hosts.get(name)?;
        let report = edge.hosts.get(name).cloned().unwrap_or_default();
        Some(DomainNode {
            name: self.node_name.clone(),
            resolves: report.dns.as_ref().map(Result::is_ok),
            dns_message: report.dns.and_then(Result::err).unwrap_or_default(),
            not_after: (report.not_after.map(|it| format!("{it:.0}"))).unwrap_or_default(),
            certificate_message: report.acme.unwrap_or_default(),
        })
    }
}

fn dns(details: &DomainDetails) -> Observation<String> {
    let says = |resolves| {
        details
            .nodes
            .iter()
            .find(|it| it.resolves == Some(resolves))
    };
    match (says(true), says(false)) {
        (Some(_), _) => {
            let message = format!("{} resolves to the edge", details.domain);
            Observation::yes("Resolves", message)
        }
        (_, Some(node)) => Observation::no("WrongRecords", node.dns_message.clone()),
        _ => Observation::pending("no edge has looked the name up yet"),
    }
}

fn certificate(
    details: &DomainDetails,
    source: &Certificate,
    expiry: Option<Timestamp>,
    now: Timestamp,
) -> Observation<String> {
    let mut messages = details.nodes.iter().map(|it| &it.certificate_message);
    let trouble = messages.find(|it| !it.is_empty());
    let more = trouble.map_or(String::new(), |it| format!("; {it}"));
    match (expiry, trouble, source) {
        _ if details.nodes.is_empty() => Observation::pending("no edge serves the name yet"),
        (Some(expiry), ..) if expiry <= now => {
            Observation::no("Expired", format!("it expired at {expiry:.0}{more}"))
        }
        (Some(expiry), ..) => {
            Observation::yes("Issued", format!("it expires at {expiry:.0}{more}"))
        }
        (None, Some(why), _) => Observation::no("NotIssued", why.clone()),
        (None, None, Certificate::Secret(secret)) => Observation::no(
            "NotIssued",
            format!(
                "the Secret {}/{} is missing or invalid; give it tls.crt and tls.key",
                secret.namespace, secret.name
            ),
        ),
        (None, None, _) => Observation::no(
            "SelfSigned",
            "clients get a self-signed certificate; name a Secret in an Ingress or a Tunnel, or \
             give the edge --acme-directory"
                .into(),
        ),
    }
}

//! `restrict-ips`.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use ipnet::IpNet;

use super::run::{Action, Body, Run};
use crate::cidrs::{self, Cidrs};
use crate::compiler::{Compiler, check_name};
use crate::environment::SourceList;
use crate::error::excerpt;
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field};
use crate::value::{Eval, as_list, to_text};
use crate::verdict::{Answer, Verdict};

const MAX_CIDRS: usize = 50_000;
const MAX_POLICIES: usize = 16;

struct RestrictIps {
    enforce: bool,
    allow: Option<List>,
    deny: Option<List>,
    policies: Vec<Arc<dyn SourceList>>,
}

struct List {
    constant: Cidrs,
    computed: Vec<Template>,
}

pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = field.object(&["enforce", "allow", "deny", "ip_policies"])?;
    let allow = List::read(&config.field("allow"), compiler)?;
    let deny = List::read(&config.field("deny"), compiler)?;
    let names = config.field("ip_policies").items(MAX_POLICIES)?;
    if allow.is_none() && deny.is_none() && names.is_empty() {
        return Err(field.error("names no source; give allow, deny or ip_policies"));
    }
    let mut policies = Vec::new();
    for field in names {
        let name = field.text()?.trim().to_owned();
        check_name("an IPPolicy", &name).map_err(|message| field.error(message))?;
        if let Some(bindings) = compiler.bindings {
            let missing = || {
                field.error(format!(
                    "there is no IPPolicy {name}; create it in this namespace"
                ))
            };
            policies.push(bindings.ip_policy(&name).ok_or_else(missing)?);
        }
        compiler.needs.ip_policies.insert(name);
    }
    Ok(Body::plain(RestrictIps {
        enforce: config.flag("enforce", true)?,
        allow,
        deny,
        policies,
    }))
}

impl Action for RestrictIps {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let client = run.scope.connection.client.ip().to_canonical();
        let find = |list: &Option<List>| {
            list.as_ref()
                .map_or(Ok(None), |list| list.find(client, &run.facts()))
        };
        let (denied, allowed) = (find(&self.deny)?, find(&self.allow)?);
        let is_admitted = denied.is_none()
            && (allowed.is_some() || self.allow.is_none())
            && self.policies.iter().all(|policy| policy.admits(client));
        run.record("restrict_ips.action", || {
            if is_admitted { "allow" } else { "deny" }
        });
        run.record("restrict_ips.matched_cidr", || {
            denied
                .or(allowed)
                .map(|cidr| cidr.to_string())
                .unwrap_or_default()
        });
        run.record_error(
            "restrict_ips",
            (!is_admitted).then_some(("SourceDenied", "the client's address is not allowed")),
        );
        Ok(if is_admitted || !self.enforce {
            Verdict::Continue
        } else {
            Answer::refusal(StatusCode::FORBIDDEN, "SourceDenied").into()
        })
    }
}

impl List {
    fn read(field: &Field, compiler: &mut Compiler) -> Checked<Option<Self>> {
        let (mut constant, mut computed) = (Vec::new(), Vec::new());
        for field in field.items(MAX_CIDRS)? {
            let template = Template::read(&field, compiler)?;
            let Some(text) = template.constant() else {
                computed.push(template);
                continue;
            };
            let shown = template.text().map_or("its value".to_owned(), |text| {
                format!("`{}`", excerpt(text))
            });
            constant.push(
                cidrs::parse(&text).map_err(|error| field.error(format!("{shown} {error}")))?,
            );
        }
        let is_empty = constant.is_empty() && computed.is_empty();
        Ok((!is_empty).then(|| Self {
            constant: Cidrs::new(constant),
            computed,
        }))
    }

    fn find(&self, client: IpAddr, facts: &Facts) -> Eval<Option<IpNet>> {
        let mut found = self.constant.find(client);
        for template in &self.computed {
            let value = template.value(facts)?;
            for text in as_list(&value).unwrap_or(std::slice::from_ref(&value)) {
                let cidr = cidrs::parse(&to_text(text))
                    .map_err(|error| format!("a computed range {error}"))?;
                found = found.or(cidr.contains(&client).then_some(cidr));
            }
        }
        Ok(found)
    }
}

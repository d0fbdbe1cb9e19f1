//! Looks up the Secrets and IPPolicies that a host refers to, and words what is wrong with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use smartnat_api::secret::{SecretName, TLS_CERTIFICATE, TLS_KEY};
use smartnat_core::edge::EdgeFault;
use smartnat_policy::{self as policy, Pem, SecretData};

use super::sources::SourceList;
use super::termination::ClientCa;
use crate::inputs::Inputs;

/// The inputs, as one namespace sees them.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub inputs: &'a Inputs,
    pub namespace: &'a str,
}

pub struct Bindings<'a> {
    pub scope: Scope<'a>,
    pub lists: BTreeMap<&'a str, Arc<SourceList>>,
}

impl<'a> Scope<'a> {
    pub fn own(self, name: &str) -> SecretName {
        SecretName {
            namespace: self.namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn secret(self, name: &SecretName) -> Result<&'a Arc<SecretData>, EdgeFault> {
        match self.inputs.secrets.get(name) {
            Some(Ok(data)) => Ok(data),
            Some(Err(why)) => Err(fault("InvalidSecret", format!("{}: {why}", describe(name)))),
            None => {
                let SecretName { namespace, name } = name;
                let message = format!(
                    "there is no Secret \"{name}\" in namespace {namespace}; create it or correct \
                     the name"
                );
                Err(fault("SecretNotFound", message))
            }
        }
    }

    fn value(self, name: &SecretName, key: &str) -> Result<&'a [u8], EdgeFault> {
        let value = self.secret(name)?.get(key).map(Vec::as_slice);
        value.ok_or_else(|| unusable(&describe(name), &format!("it has no {key}")))
    }

    pub fn pair(self, name: &SecretName) -> Result<[&'a [u8]; 2], EdgeFault> {
        Ok([
            self.value(name, TLS_CERTIFICATE)?,
            self.value(name, TLS_KEY)?,
        ])
    }

    /// A Secret's `ca.crl` goes with its CA, as in ingress-nginx.
    pub fn client_ca(self, pem: &'a Pem) -> Result<ClientCa<'a>, EdgeFault> {
        let revocations = match pem {
            Pem::Inline(_) => None,
            Pem::Secret {
                namespace, name, ..
            } => {
                let (namespace, name) = (namespace.clone(), name.clone());
                self.value(&SecretName { namespace, name }, "ca.crl").ok()
            }
        };
        Ok(ClientCa {
            certificates: self.pem(pem)?,
            revocations: revocations.unwrap_or_default(),
        })
    }

    pub fn pem(self, pem: &'a Pem) -> Result<&'a [u8], EdgeFault> {
        match pem {
            Pem::Inline(text) => Ok(text.as_bytes()),
            Pem::Secret {
                namespace,
                name,
                key,
            } => {
                let (namespace, name) = (namespace.clone(), name.clone());
                self.value(&SecretName { namespace, name }, key)
            }
        }
    }
}

impl policy::Bindings for Bindings<'_> {
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        let secret = self.scope.secret(&self.scope.own(name));
        secret.cloned().map_err(|it| it.message)
    }

    fn ip_policy(&self, name: &str) -> Option<Arc<dyn policy::SourceList>> {
        Some(self.lists.get(name)?.clone())
    }
}

pub fn describe(name: &SecretName) -> String {
    format!("Secret \"{}\"", name.name)
}

pub fn unusable(what: &str, why: &str) -> EdgeFault {
    let message = format!("{what} cannot be used: {why}; correct it");
    fault("InvalidSecret", message)
}

pub fn fault(reason: &str, message: String) -> EdgeFault {
    let reason = reason.to_owned();
    EdgeFault { reason, message }
}

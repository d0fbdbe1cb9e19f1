//! What an expression may read.

use http::response;

use crate::connection::{ClientCertificate, Scope, Tls};
use crate::path;
use crate::request::Request;
use crate::state::Memory;
use crate::value::Eval;

pub struct Facts<'a> {
    pub scope: Scope<'a>,
    pub request: Option<&'a Request>,
    pub response: Option<&'a response::Parts>,
    pub memory: &'a Memory,
    pub document: u64,
}

impl<'a> Facts<'a> {
    pub fn request(&self) -> Eval<&'a Request> {
        self.request.ok_or_else(|| "there is no request".to_owned())
    }

    pub fn response(&self) -> Eval<&'a response::Parts> {
        self.response
            .ok_or_else(|| "there is no response".to_owned())
    }

    pub fn tls(&self) -> Option<&'a Tls> {
        self.scope.connection.tls.as_ref()
    }

    pub fn certificate(&self) -> Option<&'a ClientCertificate> {
        self.tls()?.client.as_deref()
    }

    pub fn scheme(&self) -> &'static str {
        match (self.request, self.tls()) {
            (Some(_), Some(_)) => "https",
            (Some(_), None) => "http",
            (None, Some(_)) => "tls",
            (None, None) => "tcp",
        }
    }

    pub fn default_port(&self) -> u16 {
        if self.tls().is_some() { 443 } else { 80 }
    }

    pub fn authority(&self) -> Eval<String> {
        let request = self.request()?;
        Ok(match request.port() {
            Some(port) if port != self.default_port() => format!("{}:{port}", request.host),
            _ => request.host.clone(),
        })
    }

    /// With the path and the query as they are forwarded.
    pub fn raw_url(&self) -> Eval<String> {
        let target = self.request()?.target().trim_start_matches('*');
        Ok(format!("{}://{}{target}", self.scheme(), self.authority()?))
    }

    /// Escaping a letter does not hide it from this one.
    pub fn url(&self) -> Eval<String> {
        let url = self.raw_url()?;
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        Ok(path::decode_unreserved(path) + query)
    }
}

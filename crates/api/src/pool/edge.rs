//! A pool's `edge`: the addresses and ports on which hostnames are served.

use std::net::IpAddr;

use super::block::AddressBlock;
use crate::field::Field;
use crate::format::declare;
use crate::values;

const MAX_ADDRESSES: usize = 16;
/// Leaves room for the longest subdomain.
const MAX_BASE_DOMAIN: usize = 189;

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Edge {
        /// Addresses of this pool. The default is one of each family, which then stays.
        pub addresses: Vec<IpAddr> = values::public_address_format()
            .described("An address of the pool.")
            .distinct_list(MAX_ADDRESSES, "give an address")
            .or_default(),
        /// Subdomains go under this name. Point a wildcard DNS record for it at the addresses.
        pub base_domain: Option<String> = values::hostname_format().optional(),
        /// The port for plain HTTP. The default is 80.
        pub http_port: u16 = values::port_format().or(80),
        /// The port for TLS. The default is 443.
        pub https_port: u16 = values::port_format().or(443),
        /// The certificate of the subdomains that name none of their own.
        pub certificate_secret: Option<String> = values::name_format(values::name)
            .described("A kubernetes.io/tls Secret in smartnat's own namespace.")
            .required("name a Secret")
            .inside("name")
            .optional(),
    }
}

impl Edge {
    pub(super) fn check(&self, blocks: &[AddressBlock], field: &Field) {
        let is_outside = |address: &&IpAddr| !blocks.iter().any(|it| it.contains(**address));
        if let Some(address) = self.addresses.iter().find(is_outside) {
            let message = format!("{address} is not in spec.addresses; add it there, or remove it");
            field.get("addresses").reject(message);
        }
        if self.http_port == self.https_port {
            let message = "httpPort and httpsPort are the same; give each a port of its own";
            field.reject(message.into());
        }
        let base = field.get("baseDomain");
        match &self.base_domain {
            Some(name) if values::is_internal(&format!(".{name}")) => base.reject_value(
                "ends in .internal, which no client can reach; choose another domain",
            ),
            Some(name) if name.len() > MAX_BASE_DOMAIN => base.reject_value(&format!(
                "leaves no room for subdomains; use up to {MAX_BASE_DOMAIN} characters"
            )),
            None if base.is_absent() && self.certificate_secret.is_some() => {
                let message = "is for the subdomains of baseDomain; set that, or remove this";
                field.get("certificateSecret").reject(message.into());
            }
            _ => {}
        }
    }
}

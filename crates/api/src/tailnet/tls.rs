//! Where the certificate of a TailnetIngress comes from.

use super::values::setting;
use crate::format::{self, declare};
use crate::values;

declare! {
    /// A cert-manager issuer.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Issuer {
        /// Only cert-manager.io, which is the default.
        pub group: () = format::choice(
            &[("", ()), ("cert-manager.io", ())],
            "is not the group of cert-manager; write cert-manager.io",
        )
        .or(()),
        /// Issuer, the default, which is in the namespace of the ingress; or ClusterIssuer.
        pub kind: &'static str = format::choice(
            &[("", "Issuer"), ("Issuer", "Issuer"), ("ClusterIssuer", "ClusterIssuer")],
            "is not a kind of issuer; write Issuer or ClusterIssuer",
        )
        .or("Issuer"),
        /// The issuer's name.
        pub name: String = values::name_format(values::name).required("name the issuer"),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Source {
        /// The cert-manager issuer that is asked for a certificate with all the names.
        pub issuer as "issuerRef": Option<Issuer> = Issuer::format().optional(),
        /// A TLS Secret in the namespace of the ingress.
        pub secret_name: Option<String> = setting(values::name)
            .and_then(|name, field| {
                if !field.sibling("issuerRef").is_null() {
                    field.reject_value("cannot go with issuerRef; give only one of the two");
                }
                Some(name)
            })
            .optional(),
    }
}

//! The flags for ACME and the DNS check.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

pub(super) const DNS_PORT: u16 = 53;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Order certificates from this ACME directory, and so agree to its terms [default: order none]
    #[arg(long, env = "SMARTNAT_ACME_DIRECTORY", value_name = "URL", value_parser = directory)]
    pub acme_directory: Option<String>,

    /// The contact of the ACME account
    #[arg(long, env = "SMARTNAT_ACME_EMAIL", value_name = "ADDRESS", value_parser = email)]
    #[arg(requires = "acme_directory")]
    pub acme_email: Option<String>,

    /// Verify the ACME server with these PEM certificates [default: the system's]
    #[arg(long, env = "SMARTNAT_ACME_CA_FILE", value_name = "FILE")]
    #[arg(requires = "acme_directory")]
    pub acme_ca_file: Option<PathBuf>,

    /// Keep certificates in this folder, which replicas may share [default: the cluster's Secrets, or
    /// with --config edge/acme in --state-dir]
    #[arg(long, env = "SMARTNAT_ACME_DIR", value_name = "DIR")]
    pub acme_dir: Option<PathBuf>,

    /// Check hostnames with these DNS servers [default: those of /etc/resolv.conf]
    #[arg(long, env = "SMARTNAT_DNS_RESOLVER", value_name = "IP[:PORT],...")]
    #[arg(value_delimiter = ',', value_parser = resolver)]
    pub dns_resolver: Vec<SocketAddr>,
}

fn directory(text: &str) -> Result<String, String> {
    let url = text.trim().parse::<http::Uri>().ok();
    let url = url.filter(|it| it.scheme_str() == Some("https") && it.host() != Some(""));
    url.map(|it| it.to_string()).ok_or_else(|| {
        "write an https:// URL, such as https://acme-v02.api.letsencrypt.org/directory".into()
    })
}

fn email(text: &str) -> Result<String, String> {
    let text = text.trim();
    let address = text.strip_prefix("mailto:").unwrap_or(text);
    let is_part = |part: &str| {
        let is_allowed = |it: char| it.is_ascii_graphic() && !"@,?<>".contains(it);
        !part.is_empty() && part.chars().all(is_allowed)
    };
    match address.split_once('@') {
        Some((user, domain)) if is_part(user) && is_part(domain) => Ok(address.to_owned()),
        _ => Err("write one address, such as ops@example.com".into()),
    }
}

fn resolver(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let address = bare.unwrap_or(text).parse::<IpAddr>();
    let address = address.map(|it| (it, DNS_PORT).into()).or(text.parse());
    let address = address.ok().filter(|it: &SocketAddr| it.port() != 0);
    address.ok_or_else(|| "write an address, such as 192.0.2.53 or [2001:db8::53]:5353".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_as_people_type_them() {
        let url = Ok("https://ca.example/dir".to_owned());
        assert_eq!(directory(" HTTPS://ca.example/dir\r"), url);
        assert_eq!(email("mailto:a@b.example "), Ok("a@b.example".into()));
        for (text, address) in [
            ("192.0.2.1", "192.0.2.1:53"),
            (" 192.0.2.1:5353", "192.0.2.1:5353"),
            ("2001:db8::1", "[2001:db8::1]:53"),
            ("[2001:db8::1]", "[2001:db8::1]:53"),
        ] {
            assert_eq!(resolver(text).unwrap().to_string(), address);
        }
        for bad in ["", "http://ca.example/", "a@b@c", "dns.example", "[::1]:0"] {
            assert!(directory(bad).is_err(), "{bad}");
            assert!(email(bad).is_err() && resolver(bad).is_err(), "{bad}");
        }
    }
}

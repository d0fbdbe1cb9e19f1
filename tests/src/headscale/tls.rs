//! A certificate for the double.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Run;

pub const CERTIFICATE: &str = "certificate.pem";
const REQUEST: &str = "req -x509 -newkey ed25519 -nodes -keyout key.pem -subj /CN=headscale \
    -addext subjectAltName=IP:10.77.0.1 -addext basicConstraints=critical,CA:FALSE -out";

pub fn self_signed(folder: &Path) -> Arc<ServerConfig> {
    let mut openssl = Command::new("openssl");
    openssl.current_dir(folder).args(REQUEST.split_whitespace());
    openssl.arg(CERTIFICATE).run();
    let certificate = CertificateDer::from_pem_file(folder.join(CERTIFICATE));
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).expect("read the key");
    #[allow(deprecated, reason = "it picks the cryptography that the product has")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.expect("read the certificate")], key);
    Arc::new(config.expect("the key fits the certificate"))
}

//! The one provider of cryptography for all TLS of the edge, and the keys that it makes.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod x25519;

use std::sync::{Arc, LazyLock};

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::crypto::CryptoProvider;

/// For a certificate. rcgen's default is P-384, which would triple the cost of a handshake.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, and needs no cmake"
        )]
        let provider = rustls::crypto::ring::default_provider();
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        let provider = x25519::install(provider);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

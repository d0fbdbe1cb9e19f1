//! X25519 from graviola, whose code is s2n-bignum's. It takes about half of ring's time, and the key
//! exchange is the largest part of a handshake.

use graviola::key_agreement::x25519::{PrivateKey, PublicKey};
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved};

#[derive(Debug)]
struct X25519;

struct Exchange {
    private: PrivateKey,
    public: [u8; 32],
}

/// Replaces the provider's X25519, if this CPU can run graviola.
pub fn install(mut provider: CryptoProvider) -> CryptoProvider {
    for group in &mut provider.kx_groups {
        if group.name() == NamedGroup::X25519 && is_supported() {
            *group = &X25519;
        }
    }
    provider
}

/// graviola panics on a CPU that lacks any of these.
#[cfg(target_arch = "x86_64")]
fn is_supported() -> bool {
    use std::arch::is_x86_feature_detected as has;
    let has_vectors = has!("avx") && has!("avx2");
    has_vectors && has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("bmi2") && has!("adx")
}

#[cfg(target_arch = "aarch64")]
fn is_supported() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("neon") && has!("aes") && has!("pmull") && has!("sha2")
}

impl SupportedKxGroup for X25519 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let private = PrivateKey::new_random().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = private.public_key().as_bytes();
        Ok(Box::new(Exchange { private, public }))
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let secret =
            PublicKey::try_from_slice(peer).and_then(|it| self.private.diffie_hellman(&it));
        let secret = secret.map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        Ok(SharedSecret::from(&secret.as_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::ring::kx_group;

    use super::*;

    #[test]
    fn it_takes_and_refuses_the_same_shares_as_ring() {
        let groups = &crate::crypto::provider().kx_groups;
        let ours = groups.iter().find(|it| it.name() == NamedGroup::X25519);
        let groups = [*ours.unwrap(), kx_group::X25519];
        for _ in 0..50 {
            let [a, b] = groups.map(|it| it.start().unwrap());
            let (share_a, share_b) = (a.pub_key().to_vec(), b.pub_key().to_vec());
            let secrets = [a.complete(&share_b).unwrap(), b.complete(&share_a).unwrap()];
            assert_eq!(secrets[0].secret_bytes(), secrets[1].secret_bytes());
        }
        let mut one = [0; 32];
        one[0] = 1;
        let shares: [(&[u8], bool); _] = [
            (&[0; 32], false),
            (&one, false),
            (&[9; 31], false),
            (&[9; 33], false),
            (&[], false),
            (&[0xff; 32], true),
        ];
        for (share, is_taken) in shares {
            let taken = groups.map(|it| it.start().unwrap().complete(share).is_ok());
            assert_eq!(taken, [is_taken; 2], "{share:?}");
        }
    }
}

//! Stripe's, Slack's, Twilio's and Standard Webhooks' Python SDKs made their signatures.

use super::*;

const TIME: i64 = 1_700_000_000;
const JSON: &str = r#"{"event":"paid","to":"Zoë"}"#;
const FORM: &str = "To=%2B1+555&Body=Zo%C3%AB+%26+co&From=x";
const JSON_URL: &str = "https://app.example.com:443/hook?bodySHA256=e08080ca199f2e7232149acc6c1e8bcf596f3a6d71e87670095bcf42abd3140a";

/// The last holds the signature.
type Headers = &'static [(&'static str, &'static str)];

#[rustfmt::skip]
const DELIVERIES: [(Provider, &str, Headers); 9] = [
    (Provider::GitHub, JSON, &[("x-hub-signature-256", "sha256=0cc9f10f7a99f49a0517dd76676bafadb2d2f1f40d044996be5dad36c4fd7933")]),
    (Provider::GitLab, JSON, &[("x-gitlab-token", "s3cret")]),
    (Provider::Shopify, JSON, &[("x-shopify-hmac-sha256", "DMnxD3qZ9JoFF912Z2uvrbLS8fQNBEmWvl2tNsT9eTM=")]),
    (Provider::Slack, JSON, &[("x-slack-request-timestamp", "1700000000"), ("x-slack-signature", "v0=cd107e6338411d039bf2dcd536f5b6a284368871feaca1b6648a6867d573034c")]),
    (Provider::Stripe, JSON, &[("stripe-signature", "t=1700000000,v1=00,v1=96a8b66f91a70b1ffb9e5e9bb328ad9504ccda6a251dbae1be59a29889e93fda")]),
    (Provider::Standard, JSON, &[("webhook-id", "msg_1"), ("webhook-timestamp", "1700000000"), ("webhook-signature", "v1,AA== v1,ZKWXYLWOzlwqh2d7B3ODX7mv5fDRJwWTA6Fz/Xn6bVg=")]),
    (Provider::Standard, JSON, &[("svix-id", "msg_1"), ("svix-timestamp", "1700000000"), ("svix-signature", "v1,ZKWXYLWOzlwqh2d7B3ODX7mv5fDRJwWTA6Fz/Xn6bVg=")]),
    (Provider::Twilio, FORM, &[("x-twilio-signature", "lphZCSYzZ6fkg0Uo0cdEcl1YzBI=")]),
    (Provider::Twilio, JSON, &[("x-twilio-signature", "Vld/o/5MC3YAXWO7rOeV4FpXZzQ=")]),
];

#[test]
fn a_delivery_passes_only_whole_in_time_and_with_the_secret() {
    let mut rng = fastrand::Rng::with_seed(10);
    for (provider, body, sent) in DELIVERIES {
        let secret = if provider == Provider::Standard {
            "whsec_YSBrZXkgb2YgMjQgYnl0ZXMsIGFib3V0"
        } else {
            "s3cret"
        };
        let key = provider.key(secret).unwrap();
        let urls = &[if body == FORM {
            "https://app.example.com/hook?a=1"
        } else {
            JSON_URL
        }
        .to_owned()];
        let passes = |key: &[u8], sent: &[(&str, &str)], body: &str, now| {
            let headers = &sent
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            provider
                .verify(
                    key,
                    &Delivery {
                        headers,
                        urls,
                        body: body.as_bytes(),
                        now,
                    },
                )
                .is_ok()
        };
        let (name, signature) = sent[sent.len() - 1];
        let is_timed = matches!(
            provider,
            Provider::Slack | Provider::Stripe | Provider::Standard
        );
        assert!(passes(&key, sent, body, TIME + 300), "{name}");
        assert!(!passes(b"other", sent, body, TIME), "{name}");
        assert!(!passes(&key, &sent[1..], body, TIME), "{name}");
        assert!(
            !passes(&key, &[sent, &[(name, signature)]].concat(), body, TIME),
            "{name}"
        );
        assert_eq!(
            passes(&key, sent, &format!("{body}x"), TIME),
            provider == Provider::GitLab,
            "{name}"
        );
        assert_eq!(
            [TIME - 301, TIME + 301].map(|now| passes(&key, sent, body, now)),
            [!is_timed; 2],
            "{name}"
        );
        for _ in 0..30 {
            let cut = [(name, &signature[..rng.usize(..signature.len())])];
            assert!(
                !passes(&key, &[&sent[..sent.len() - 1], &cut].concat(), body, TIME),
                "{cut:?}"
            );
        }
    }
}

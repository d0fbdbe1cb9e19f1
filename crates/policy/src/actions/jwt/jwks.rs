//! The cached keys of one JWKS URL.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::header::ACCEPT;
use http::{HeaderValue, StatusCode, Uri};

use super::key::{self, Key};
use crate::environment::{ClientSpecific, Io};

const REFRESH: Duration = Duration::from_secs(15 * 60);
/// Keys that could not be refreshed are trusted until they are this old.
const MAX_AGE: Duration = Duration::from_secs(60 * 60);
/// Any client can name an unknown key, so that causes at most one fetch in this time.
const COOL_DOWN: Duration = Duration::from_secs(10);
/// Between attempts while there are no keys at all.
const RETRY: Duration = Duration::from_secs(1);

pub struct Jwks {
    url: Uri,
    cache: Mutex<Cache>,
    /// Held by the one request that fetches. If its client leaves, the next takes over.
    flight: futures::lock::Mutex<()>,
}

#[derive(Default)]
struct Cache {
    keys: Option<(Arc<[Key]>, Instant)>,
    /// When the last attempt ended.
    attempted: Option<Instant>,
    /// Why it failed, if it did.
    failure: Option<String>,
    /// When an unknown key last caused a fetch.
    searched: Option<Instant>,
}

impl Jwks {
    pub fn new(url: Uri) -> Self {
        Self {
            url,
            cache: Mutex::default(),
            flight: futures::lock::Mutex::new(()),
        }
    }

    pub async fn keys(&self, io: &mut dyn Io, now: Instant) -> Result<Arc<[Key]>, String> {
        let cached = self.cache().younger_than(MAX_AGE, now);
        match cached {
            Some(keys) if self.cache().younger_than(REFRESH, now).is_some() => return Ok(keys),
            // Only one request waits for a refresh.
            Some(_) => {
                if let Some(_flight) = self.flight.try_lock() {
                    let _ = self.fetch_unless_recent(COOL_DOWN, io, now).await;
                }
            }
            None => {
                let _flight = self.flight.lock().await;
                self.fetch_unless_recent(RETRY, io, now).await?;
            }
        }
        self.cache().usable(now)
    }

    /// For a token whose key is not in the cache: the issuer may have rotated its keys.
    pub async fn search(&self, io: &mut dyn Io, now: Instant) -> Result<Arc<[Key]>, String> {
        let _flight = self.flight.lock().await;
        if !is_within(self.cache().searched, COOL_DOWN, now)
            && self.fetch_unless_recent(Duration::ZERO, io, now).await?
        {
            let mut cache = self.cache();
            cache.searched = cache.attempted;
        }
        let cache = self.cache();
        cache.failure.clone().map_or_else(|| cache.usable(now), Err)
    }

    /// Whether it fetched. An attempt that ended after `now` is always recent. The error
    /// concerns this request alone; any other failure is in the cache.
    async fn fetch_unless_recent(
        &self,
        pause: Duration,
        io: &mut dyn Io,
        now: Instant,
    ) -> Result<bool, String> {
        if is_within(self.cache().attempted, pause, now) {
            return Ok(false);
        }
        let mut request = http::Request::new(());
        *request.uri_mut() = self.url.clone();
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static("application/json"));
        let response = io.fetch(request).await;
        let is_client_specific =
            (response.iter()).any(|it| it.extensions().get::<ClientSpecific>().is_some());
        let keys = response.and_then(|response| match response.status() {
            StatusCode::OK => key::parse_set(response.body()),
            status => Err(format!("the answer is {}", status.as_u16())),
        });
        // If this counted, a refused client could keep everybody else from ever fetching the keys.
        if is_client_specific && let Err(cause) = keys {
            return Err(format!("its host turns this request away: {cause}"));
        }
        let mut cache = self.cache();
        cache.attempted = Some(now.max(Instant::now()));
        cache.failure = keys.map(|keys| cache.keys = Some((keys.into(), now))).err();
        Ok(true)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cache {
    fn younger_than(&self, age: Duration, now: Instant) -> Option<Arc<[Key]>> {
        let (keys, fetched) = self.keys.as_ref()?;
        is_within(Some(*fetched), age, now).then(|| keys.clone())
    }

    fn usable(&self, now: Instant) -> Result<Arc<[Key]>, String> {
        self.younger_than(MAX_AGE, now)
            .ok_or_else(|| self.failure.clone().unwrap_or_default())
    }
}

fn is_within(then: Option<Instant>, period: Duration, now: Instant) -> bool {
    then.is_some_and(|then| now <= then + period)
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::tests::Edge;

    #[test]
    fn keys_are_refreshed_and_outlast_only_a_short_outage() {
        let (jwks, start) = (
            Jwks::new(Uri::from_static("https://issuer.example/keys")),
            Instant::now(),
        );
        let mut edge = Edge::answering(200, &[], r#"{"keys": []}"#);
        // The time in seconds, whether the issuer is up, whether there are keys, and the fetches so far.
        let steps = [
            (0, true, true, 1),
            (800, true, true, 1),
            (1000, true, true, 2),
            (2000, false, true, 3),
            (2005, false, true, 3),
            (4700, false, false, 4),
            (4700, true, false, 4),
            (4702, true, true, 5),
        ];
        let reply = edge.reply.clone();
        for (seconds, is_up, has_keys, fetches) in steps {
            edge.reply = reply.clone().filter(|_| is_up);
            let keys = block_on(jwks.keys(&mut edge, start + Duration::from_secs(seconds)));
            assert_eq!(
                (keys.is_ok(), edge.fetched.len()),
                (has_keys, fetches),
                "at {seconds}"
            );
        }
    }

    #[test]
    fn a_client_whom_the_issuer_refuses_keeps_no_other_from_the_keys() {
        let jwks = Jwks::new(Uri::from_static("https://issuer.example/keys"));
        let mut refused = Edge::answering(403, &[], "");
        let extensions = refused.reply.as_mut().unwrap().extensions_mut();
        extensions.insert(ClientSpecific);
        let mut admitted = Edge::answering(200, &[], r#"{"keys": []}"#);
        let now = Instant::now();
        assert!(block_on(jwks.keys(&mut refused, now)).is_err());
        assert!(block_on(jwks.keys(&mut admitted, now)).is_ok());
    }

    #[test]
    fn requests_that_come_together_share_one_fetch() {
        let (jwks, now) = (
            Jwks::new(Uri::from_static("https://issuer.example/keys")),
            Instant::now(),
        );
        let mut edges: Vec<_> = (0..8)
            .map(|_| Edge::answering(200, &[], r#"{"keys": []}"#))
            .collect();
        let results = block_on(futures::future::join_all(
            edges.iter_mut().map(|edge| jwks.keys(edge, now)),
        ));
        assert!(results.iter().all(Result::is_ok));
        assert_eq!(
            edges.iter().map(|edge| edge.fetched.len()).sum::<usize>(),
            1
        );
    }
}

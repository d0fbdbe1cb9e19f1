//! One order: take the host's lock, have every replica serve the challenge, and store the result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use instant_acme::{
    AuthorizationStatus, ChallengeType, Identifier, NewOrder, OrderStatus, Problem, RetryPolicy,
};
use jiff::Timestamp;
use rcgen::{CertificateParams, DistinguishedName};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::authority::Authority;
use super::record::{Certificate, Challenge, Cost, INTERRUPTED, Record};
use super::replicas;
use super::store::{Data, Store};

const ORDER_TIMEOUT: Duration = Duration::from_secs(150);
const LOCK_DURATION: Duration = Duration::from_secs(180);
/// A replica that has not served a challenge after this long is taken for gone.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(15);
const REPLICA_POLL: Duration = Duration::from_millis(500);
const CA_POLLS: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(ORDER_TIMEOUT);
/// What an order gets to finish when the edge stops, once it has cost something at the CA.
const STOP_GRACE: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_secs(2);
const MAX_MESSAGE: usize = 500;

/// This process, as one of those that share a store.
pub struct Replica {
    pub id: String,
    pub authority: Authority,
    pub store: Arc<dyn Store>,
}

impl Replica {
    /// Orders if the stored record is due. The error is the store's, since the CA's is recorded.
    pub async fn order(&self, host: &str, key: &str, stop: &CancellationToken) -> Result<()> {
        let mut is_locked = false;
        let lock = |record: &mut Record| {
            let now = Timestamp::now();
            let is_due = record.is_due(now);
            record.host = host.to_owned();
            is_locked = is_due && record.lock(&self.id, now + LOCK_DURATION, now);
            is_due
        };
        if !self.edit(key, lock).await? || !is_locked {
            return Ok(());
        }
        info!("ordering a certificate for {host}");
        let is_validating = AtomicBool::new(false);
        let stopped = async {
            stop.cancelled().await;
            if is_validating.load(Relaxed) {
                sleep(STOP_GRACE).await;
            }
        };
        let result = tokio::select! {
            result = self.obtain(host, key, &is_validating) => result,
            () = sleep(ORDER_TIMEOUT) => Err(anyhow!("the CA did not finish in time")),
            () = stopped => Err(anyhow!(INTERRUPTED)),
        };
        match (result, is_validating.into_inner()) {
            (Ok(certificate), _) => self.keep(host, key, &certificate, stop).await,
            (Err(_), false) if stop.is_cancelled() => {
                (self.edit_own(key, |it| it.order = None).await).map(drop)
            }
            (Err(error), false) => self.record_failure(host, key, &error, Cost::Nothing).await,
            (Err(error), true) => {
                self.record_failure(host, key, &error, Cost::Validation)
                    .await
            }
        }
    }

    /// Tells the replica that orders that this one answers the challenge.
    pub async fn confirm(&self, key: &str, token: &str) -> Result<()> {
        replicas::join(&*self.store, &self.id).await?;
        let add = |record: &mut Record| {
            let challenge = record.order.as_mut().and_then(|it| it.challenge.as_mut());
            challenge.is_some_and(|it| it.token == token && it.served_by.insert(self.id.clone()))
        };
        self.edit(key, add).await.map(drop)
    }

    async fn obtain(
        &self,
        host: &str,
        key: &str,
        is_validating: &AtomicBool,
    ) -> Result<Certificate> {
        let account = self.authority.account(&*self.store).await?;
        let names = [Identifier::Dns(host.to_owned())];
        let mut order = account.new_order(&NewOrder::new(&names)).await?;
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let challenge = authorization.challenge(ChallengeType::Http01);
            let mut challenge = challenge.context("the CA offers no HTTP-01 challenge")?;
            let published = Challenge {
                token: challenge.token.clone(),
                answer: challenge.key_authorization().as_str().to_owned(),
                served_by: BTreeSet::new(),
            };
            self.publish(key, &published).await?;
            is_validating.store(true, Relaxed);
            challenge.set_ready().await?;
        }
        is_validating.store(true, Relaxed);
        let status = order.poll_ready(&CA_POLLS).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            if let Some(problem) = challenge_problem(&mut order).await {
                return Err(instant_acme::Error::Api(problem).into());
            }
            status?;
            bail!("the CA refused the order");
        }
        let private_key = crate::crypto::new_key()?;
        let mut request = CertificateParams::new([host.to_owned()])?;
        request.distinguished_name = DistinguishedName::new();
        (order.finalize_csr(request.serialize_request(&private_key)?.der())).await?;
        let chain = order.poll_certificate(&CA_POLLS).await?;
        let certificate = Certificate::read(&chain, &private_key.serialize_pem());
        let certificate = certificate.context("the CA sent no certificate for the key")?;
        ensure!(
            Timestamp::now() < certificate.not_after,
            "the new certificate has expired already; check this node's clock"
        );
        Ok(certificate)
    }

    /// Returns when every replica serves the challenge, since the CA may reach any of them.
    async fn publish(&self, key: &str, challenge: &Challenge) -> Result<()> {
        let lost = || format!("{} was changed during the order", self.store.locate(key));
        let add = |it: &mut Record| {
            if let Some(order) = &mut it.order {
                order.challenge = Some(challenge.clone());
            }
        };
        ensure!(self.edit_own(key, add).await?, lost());
        let deadline = Instant::now() + REPLICA_TIMEOUT;
        loop {
            sleep(REPLICA_POLL).await;
            let stored = self.store.get(key).await?;
            let order = stored.and_then(|it| Record::decode(&it.data)?.order);
            let challenge = order.and_then(|it| it.challenge.filter(|_| it.replica == self.id));
            let served_by = challenge.with_context(lost)?.served_by;
            let is_late = Instant::now() > deadline;
            if !served_by.contains(&self.id) {
                ensure!(!is_late, "this edge no longer serves the host");
                continue;
            }
            let missing = &replicas::list(&*self.store).await? - &served_by;
            if missing.is_empty() {
                return Ok(());
            } else if is_late {
                info!("no longer waiting for the replicas {missing:?}, which seem to be gone");
                return replicas::remove(&*self.store, &missing).await;
            }
        }
    }

    /// A certificate counts against the CA's limits, so it is kept until the store takes it, and
    /// even if the lock was lost.
    async fn keep(
        &self,
        host: &str,
        key: &str,
        certificate: &Certificate,
        stop: &CancellationToken,
    ) -> Result<()> {
        let succeed = |record: &mut Record| {
            record.host = host.to_owned();
            record.succeed(certificate.clone(), Timestamp::now());
            true
        };
        while let Err(error) = self.edit(key, succeed).await {
            warn!("cannot store the certificate of {host}, and will retry: {error:#}");
            if stop.run_until_cancelled(sleep(STORE_RETRY)).await.is_none() {
                return Err(error);
            }
        }
        info!("{host} has a certificate until {}", certificate.not_after);
        Ok(())
    }

    async fn record_failure(&self, host: &str, key: &str, error: &Error, cost: Cost) -> Result<()> {
        let (message, cost) = match error.downcast_ref() {
            Some(instant_acme::Error::Api(problem)) => {
                let kind = problem.r#type.as_deref().unwrap_or_default();
                let kind = kind.rsplit(':').next().unwrap_or_default();
                let cost = match kind {
                    "accountDoesNotExist" => {
                        self.authority.forget_account(&*self.store).await?;
                        Cost::Nothing
                    }
                    "rateLimited" => Cost::RateLimited,
                    "rejectedIdentifier" | "unsupportedIdentifier" => Cost::Validation,
                    _ => cost,
                };
                let detail = problem.detail.as_deref().unwrap_or_default();
                (format!("the CA answered {kind}: {detail}"), cost)
            }
            _ => (format!("{}: {error:#}", self.authority.directory), cost),
        };
        let message = message.chars().take(MAX_MESSAGE);
        let message = String::from_iter(message.map(|it| if it.is_control() { ' ' } else { it }));
        warn!("the order for {host} failed: {message}");
        let fail = |it: &mut Record| it.fail(cost, &message, Timestamp::now());
        self.edit_own(key, fail).await.map(drop)
    }

    /// Changes the record while this replica has its lock.
    async fn edit_own(&self, key: &str, change: impl Fn(&mut Record)) -> Result<bool> {
        self.edit(key, |record| {
            let is_own = record
                .order
                .as_ref()
                .is_some_and(|it| it.replica == self.id);
            change(record);
            is_own
        })
        .await
    }

    /// Writes the record if `change` returns true. One that cannot be decoded is left alone.
    async fn edit(&self, key: &str, mut change: impl FnMut(&mut Record) -> bool) -> Result<bool> {
        let edit = |data: Option<&Data>| {
            let mut record = data.map_or_else(|| Some(Record::default()), Record::decode)?;
            change(&mut record).then(|| record.encode())
        };
        self.store.update(key, edit).await
    }
}

/// An order's own error does not say what the CA saw at the host.
async fn challenge_problem(order: &mut instant_acme::Order) -> Option<Problem> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let state = authorization.refresh().await.ok()?;
    state.challenges.iter().find_map(|it| it.error.clone())
}

//! Conversions of `spec.leaseDurationSeconds`.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;

pub fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|it| it.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or_default().try_into().unwrap_or_default())
}

pub fn whole_seconds(duration: Duration) -> i32 {
    duration.as_secs_f64().ceil() as i32
}

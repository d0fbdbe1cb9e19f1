//! Hands freed memory back to the kernel.
//!
//! glibc keeps every free page that lies below a used one. A relist, a scrape or a whole compilation
//! would thus raise the resident memory for good.

#![expect(unsafe_code, reason = "no crate wraps this call")]

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn keep_trimmed() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // SAFETY: it takes only a number, and locks each arena while it works on it.
        unsafe { libc::malloc_trim(0) };
    }
}

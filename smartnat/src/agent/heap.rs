//! Hands freed memory back to the kernel.
//!
//! glibc keeps every free page that lies below a used one. A relist, a scrape or a whole compilation
//! would thus raise the resident memory for good.

#![expect(unsafe_code, reason = "calls into the C allocator")]

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);
/// Blocks above this size are mapped on their own, and each arena's free tail is cut to this size,
/// since `malloc_trim` skips the tails of threads' arenas. By default, glibc raises both limits
/// whenever a large block is freed.
const LARGE: libc::c_int = 1 << 20;

pub async fn keep_trimmed() {
    for limit in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes only numbers, and either value of a limit suits an allocation under way.
        unsafe { libc::mallopt(limit, LARGE) };
    }
    loop {
        tokio::time::sleep(INTERVAL).await;
        // SAFETY: it takes only a number, and locks each arena while it works on it.
        unsafe { libc::malloc_trim(0) };
    }
}

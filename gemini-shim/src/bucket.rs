//! The pod's bucket of GPU time, which its processes share. It fills at the limit, and may go into debt.

use std::sync::atomic::Ordering::Relaxed;

use ration_shim_protocol::clock::MS;
use ration_shim_protocol::control::Share;

use crate::view::View;

/// The bucket holds what the limit earns in this time.
const BURST: u64 = 50 * MS;
/// A pod keeps earning while it waits for the lease, or another pod's long kernels would cost it its share.
const BURST_WHILE_WAITING: u64 = 300 * MS;

/// Brings the level up to date, and returns it.
pub fn refill(view: &View<'_>) -> i64 {
    let (account, limit) = (view.account, view.limit());
    let earned =
        limit.of(view.now.saturating_sub(account.refilled_at.fetch_max(view.now, Relaxed)));
    let most = limit.of(BURST_WHILE_WAITING).cast_signed();
    let waiting = view.now.saturating_sub(account.waited_at.load(Relaxed)) < BURST;
    let brim = if waiting { most } else { limit.of(BURST).cast_signed() };
    let filled = |level: i64| match limit {
        // No pod can use more than all of the GPU.
        Share::WHOLE => brim,
        _ => level.saturating_add_unsigned(earned).min(brim).max(level).min(most),
    };
    let (Ok(old) | Err(old)) =
        account.level.fetch_update(Relaxed, Relaxed, |level| Some(filled(level)));
    filled(old)
}

/// Reports GPU time as used, and pays for it.
pub fn bill(view: &View<'_>, nanos: u64) {
    view.account.used.fetch_add(nanos, Relaxed);
    view.account.level.fetch_sub(nanos.cast_signed(), Relaxed);
}

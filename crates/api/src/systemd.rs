//! Readiness and the watchdog, for a service of `Type=notify`.

use sd_notify::NotifyState;

/// Says that the service is ready, then feeds the watchdog whenever `alive` answers. Never returns.
pub async fn keep_systemd_informed(alive: impl AsyncFn() -> bool) {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let Some(patience) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        if alive().await {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(patience / 3).await;
    }
}

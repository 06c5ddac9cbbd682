//! Reading pods' resources and watching objects, which the agent and the collector must do alike.

use std::pin::pin;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio_stream::StreamExt;

const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// A Kubernetes quantity such as `500m`, `1k` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let decimal = [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12)];
    let binary = [("Ki", 1), ("Mi", 2), ("Gi", 3), ("Ti", 4)];
    let scaled = |suffix: &str| text.strip_suffix(suffix)?.parse::<f64>().ok();
    let value = (decimal
        .iter()
        .find_map(|(suffix, power)| format!("{}e{power}", scaled(suffix)?).parse().ok()))
    .or_else(|| {
        binary.iter().find_map(|(suffix, power)| Some(scaled(suffix)? * 1024f64.powi(*power)))
    })
    .or_else(|| text.parse().ok());
    value.filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// A limit by its name. Zero means the same as none.
pub fn limit(resources: Option<&ResourceRequirements>, name: &str) -> Option<f64> {
    quantity(&resources?.limits.as_ref()?.get(name)?.0).filter(|amount| *amount > 0.0)
}

/// A pod's need as the scheduler counts it: the most that its containers ask for at any one time.
/// Init containers run one by one, beside the sidecars that were started before them.
pub fn effective(
    spec: &PodSpec,
    amount: impl Fn(Option<&ResourceRequirements>) -> Option<f64>,
) -> f64 {
    let of = |container: &Container| amount(container.resources.as_ref()).unwrap_or(0.0);
    let (mut sidecars, mut most): (f64, f64) = (0.0, 0.0);
    for container in spec.init_containers.iter().flatten() {
        most = most.max(sidecars + of(container));
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars += of(container);
        }
    }
    most.max(sidecars + spec.containers.iter().map(of).sum::<f64>())
}

/// Passes on every event for ever, and logs an outage once.
pub async fn follow<K>(api: Api<K>, config: watcher::Config, mut handle: impl FnMut(Event<K>))
where
    K: kube::Resource<DynamicType = ()>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug
        + Send
        + 'static,
{
    let mut events = pin!(watcher(api, config));
    let mut retry = Duration::ZERO;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => handle(Event::Init),
            Ok(event) => {
                retry = Duration::ZERO;
                handle(event);
            }
            Err(error) => {
                if retry.is_zero() {
                    tracing::warn!(
                        "cannot watch {}, and will keep trying: {error}",
                        K::plural(&())
                    );
                }
                retry = (2 * retry + Duration::from_millis(200)).min(LONGEST_RETRY);
                tokio::time::sleep(retry).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_form_that_the_api_server_gives() {
        let read = ["300", "1k", "417m", "1e3", "2Ki", "1.5", "-1", "NaN", "k", ""].map(quantity);
        let expected = [
            Some(300.0),
            Some(1e3),
            Some(0.417),
            Some(1e3),
            Some(2048.0),
            Some(1.5),
            None,
            None,
            None,
            None,
        ];
        assert_eq!(read, expected);
    }
}

//! What the node advertises to kubelet.

use std::collections::BTreeSet;

use ration_policy::TokenRate;
use ration_proto::deviceplugin::Device;

use super::delivery::Routes;
use super::slots;
use crate::model::{self, ErrorKind, Result, Snapshot};

/// Kubelet takes the whole list in one message of at most 4 MiB, and silently sells none if it is
/// larger. This many fit, with decimal ids.
const MOST_TOKENS: u32 = 226_600;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Offer {
    pub(super) tokens: Vec<u32>,
    /// The GPUs that Ration sells here, healthy or not.
    pub(super) gpus: Vec<model::Device>,
    pub(super) routes: Routes,
}

fn device(id: String, healthy: bool) -> Device {
    Device { id, health: if healthy { "Healthy" } else { "Unhealthy" }.to_owned() }
}

/// The node's tokens as a number of devices.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
pub(super) fn whole(TokenRate(tokens): TokenRate) -> u32 {
    (tokens + 1e-6) as u32
}

pub(super) fn check_size(tokens: u32) -> Result<()> {
    if tokens <= MOST_TOKENS {
        return Ok(());
    }
    Err(ErrorKind::Invalid.because(format!(
        "this node would have {tokens} tokens, and kubelet takes at most {MOST_TOKENS}: lower node.overcommit, or prices.cpu and prices.gpu"
    )))
}

/// `count` token ids, or more if more are `held`: kubelet would end a pod whose ids went missing.
fn token_ids(count: u32, held: &BTreeSet<u32>) -> Vec<u32> {
    let free = (count.min(MOST_TOKENS) as usize).saturating_sub(held.len());
    let mut ids: Vec<u32> =
        (0..).filter(|id| !held.contains(id)).take(free).chain(held.iter().copied()).collect();
    ids.sort_unstable();
    ids
}

impl Offer {
    /// The scheduler counts what manifests ask for. Whatever else is booked has to be withheld.
    pub(super) fn of(node: &Snapshot, held: &BTreeSet<u32>, routes: Routes) -> Self {
        let unseen = node.pods.iter().map(|pod| pod.spec.booked() - pod.spec.scheduled());
        Self {
            tokens: token_ids(whole(node.tokens - unseen.sum()), held),
            gpus: node.offered.clone(),
            routes,
        }
    }

    pub(super) fn token_devices(&self) -> Vec<Device> {
        self.tokens.iter().map(|id| device(id.to_string(), true)).collect()
    }

    pub(super) fn slot_devices(&self, per_gpu: u32) -> Vec<Device> {
        let of = |gpu: &model::Device| {
            let healthy = gpu.healthy && self.routes.get(&gpu.uuid).is_some_and(|it| it.is_ok());
            (0..per_gpu).map(|slot| device(slots::id(&gpu.uuid, slot), healthy)).collect::<Vec<_>>()
        };
        self.gpus.iter().flat_map(of).collect()
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use ration_proto::deviceplugin::ListAndWatchResponse;

    use super::*;

    #[test]
    fn only_free_tokens_are_withdrawn() {
        let held = BTreeSet::from([1, 7, 9]);
        assert_eq!(token_ids(10, &held), (0..10).collect::<Vec<_>>());
        assert_eq!(token_ids(5, &held), [0, 1, 2, 7, 9]);
        assert_eq!(token_ids(0, &held), [1, 7, 9]);
    }

    #[test]
    fn the_most_tokens_just_fit_kubelets_message() {
        let size = |tokens: Vec<u32>| {
            ListAndWatchResponse { devices: Offer { tokens, ..Offer::default() }.token_devices() }
                .encoded_len()
        };
        assert!(size(token_ids(u32::MAX, &BTreeSet::new())) <= 4 << 20);
        assert!(size((0..=MOST_TOKENS).collect()) > 4 << 20);
        assert!(check_size(MOST_TOKENS + 1).unwrap_err().to_string().contains("node.overcommit"));
    }
}

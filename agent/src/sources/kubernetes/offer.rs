//! What the node sells, and in which form.
//!
//! Tokens are capacity in the Node's status, which outlasts a reboot. They are devices only for
//! KuScale's manifests, and for as long as pods may hold the devices of an earlier release.

use std::collections::BTreeSet;

use ration_policy::TokenRate;
use ration_proto::deviceplugin::Device;

use super::delivery::Routes;
use crate::model::{self, ErrorKind, Result, Snapshot};

/// Kubelet takes a list of devices in one message of at most 4 MiB, and silently sells none if it is
/// larger. This many fit, with decimal ids.
const MOST_TOKENS: u32 = 226_600;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Offer {
    pub(super) capacity: Capacity,
    /// The ids of the tokens, if they are devices.
    pub(super) token_ids: Option<Vec<u32>>,
    /// The GPUs that Ration sells here, healthy or not.
    pub(super) gpus: Vec<model::Device>,
    pub(super) routes: Routes,
    /// The slots as kubelet is to see them, and how many of them the scheduler may count on.
    pub(super) slots: Vec<Device>,
    pub(super) allocatable_slots: u32,
    /// The GPUs whose memory may be claimed, once that is known and kubelet can have claims prepared.
    pub(super) claimable: Option<Vec<model::Device>>,
}

/// What the Node object should say of tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Capacity {
    /// That is up to kubelet, or not known yet.
    #[default]
    AsItIs,
    Tokens(u32),
    /// None are allocatable, since kubelet would fail a pod for the want of their plugin.
    Closed,
    /// Kubelet fails a pod over a resource of which there is none, but not over an unknown one.
    Absent,
}

/// What decides how tokens are sold.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Market {
    pub(super) is_for_kuscale: bool,
    pub(super) is_leaving: bool,
    /// Whether kubelet takes `ration.dev/token` for a plugin's, and has pods on record with such devices.
    pub(super) has_plugin: bool,
    pub(super) has_holders: bool,
    /// The tokens that the node's unfinished pods ask for, once they have been listed.
    pub(super) asked: Option<u32>,
    /// The part of those that kubelet has admitted, and the capacity that the Node shows.
    pub(super) admitted: u32,
    pub(super) published: u32,
}

impl Market {
    /// What to publish on a node of so many `tokens`, and how many devices to offer. It is never less
    /// than is held, or kubelet would fail a pod at its next start. A pod that is yet to be admitted keeps
    /// it from falling, but cannot raise it.
    pub(super) fn sale(self, tokens: u32) -> (Capacity, Option<u32>) {
        let tokens = tokens.max(self.admitted).max(self.published.min(self.asked.unwrap_or(0)));
        let devices = self.is_for_kuscale.then_some(tokens);
        match (self.has_plugin, self.is_for_kuscale || self.is_leaving, self.asked) {
            (false, true, _) => (Capacity::Absent, devices),
            (false, false, None) => (Capacity::AsItIs, None),
            (false, false, Some(_)) => (Capacity::Tokens(tokens), None),
            (true, ..) if self.is_for_kuscale => (Capacity::AsItIs, devices),
            (true, _, None) => (Capacity::AsItIs, self.has_holders.then_some(tokens)),
            (true, _, Some(0)) => (Capacity::Closed, None),
            (true, _, Some(_)) => (Capacity::AsItIs, Some(tokens)),
        }
    }
}

pub(super) fn device(id: String, healthy: bool) -> Device {
    Device { id, health: if healthy { "Healthy" } else { "Unhealthy" }.to_owned() }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "saturates")]
pub(super) fn whole(amount: f64) -> u32 {
    (amount + 1e-6) as u32
}

/// The scheduler counts what manifests ask for. Whatever else is booked has to be withheld.
pub(super) fn tokens_for_sale(node: &Snapshot) -> u32 {
    let unseen: TokenRate =
        node.pods.iter().map(|pod| pod.spec.booked() - pod.spec.scheduled()).sum();
    whole((node.tokens - unseen).0)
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
pub(super) fn token_ids(count: u32, held: &BTreeSet<u32>) -> Vec<u32> {
    let free = (count.min(MOST_TOKENS) as usize).saturating_sub(held.len());
    let mut ids: Vec<u32> =
        (0..).filter(|id| !held.contains(id)).take(free).chain(held.iter().copied()).collect();
    ids.sort_unstable();
    ids
}

impl Offer {
    pub(super) fn token_devices(&self) -> Vec<Device> {
        self.token_ids.iter().flatten().map(|id| device(id.to_string(), true)).collect()
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use ration_proto::deviceplugin::ListAndWatchResponse;

    use super::*;

    #[test]
    fn capacity_waits_for_the_pods_and_covers_them() {
        let sale = |asked| Market { asked, published: 60, ..Market::default() }.sale(40);
        assert_eq!(sale(Some(9000)).0, Capacity::Tokens(60));
        let held = Market { asked: Some(90), admitted: 70, ..Market::default() };
        assert_eq!(held.sale(40).0, Capacity::Tokens(70));
        let capacities = [Capacity::AsItIs, Capacity::Tokens(40), Capacity::Tokens(60)];
        assert_eq!([None, Some(10), Some(60)].map(sale), capacities.map(|it| (it, None)));
        assert_eq!(
            Market { is_leaving: true, ..Market::default() }.sale(40),
            (Capacity::Absent, None)
        );
        assert_eq!(
            Market { is_for_kuscale: true, ..Market::default() }.sale(40),
            (Capacity::Absent, Some(40))
        );
    }

    #[test]
    fn an_earlier_releases_plugin_is_served_until_its_pods_are_gone() {
        let sale = |has_holders, asked| {
            Market { has_plugin: true, has_holders, asked, ..Market::default() }.sale(40)
        };
        assert_eq!(
            [sale(true, None), sale(true, Some(5)), sale(false, Some(5))],
            [(Capacity::AsItIs, Some(40)); 3]
        );
        assert_eq!(
            [sale(false, None), sale(true, Some(0))],
            [(Capacity::AsItIs, None), (Capacity::Closed, None)]
        );
    }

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
            ListAndWatchResponse {
                devices: Offer { token_ids: Some(tokens), ..Offer::default() }.token_devices(),
            }
            .encoded_len()
        };
        assert!(size(token_ids(u32::MAX, &BTreeSet::new())) <= 4 << 20);
        assert!(size((0..=MOST_TOKENS).collect()) > 4 << 20);
        assert!(check_size(MOST_TOKENS + 1).unwrap_err().to_string().contains("node.overcommit"));
    }
}

//! Writing the offer into the Node object. It is compared with what the Node says, and never with what
//! was last sent, since kubelet may zero it and a new Node has nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use ration_kube::{SLOT_RESOURCE, TOKEN_RESOURCE};
use serde_json::{Value, json};

use super::node::NodeObject;
use super::offer::{Capacity, Offer};
use super::{Shared, refusal};
use crate::model::Notice;

const RETRY: Duration = Duration::from_secs(1);

/// What differs, as a patch of the status. Kubelet would bring `allocatable` into line too, but up to
/// 10 s later. More slots wait until it `has_the_slots`.
pub(super) fn difference(node: &NodeObject, offer: &Offer, has_the_slots: bool) -> Option<Value> {
    let tokens = match offer.capacity {
        Capacity::AsItIs => node.tokens,
        Capacity::Tokens(count) => [Some(count.into()); 2],
        Capacity::Closed => [node.tokens[0], node.tokens[1].map(|_| 0.0)],
        Capacity::Absent => [None; 2],
    };
    let mut status = Value::Null;
    for (index, list) in ["capacity", "allocatable"].into_iter().enumerate() {
        if tokens[index] != node.tokens[index] {
            status[list][TOKEN_RESOURCE] = json!(tokens[index].map(|count| count.to_string()));
        }
    }
    let slots = f64::from(offer.allocatable_slots);
    if node.allocatable_slots.is_some_and(|shown| shown > slots || has_the_slots && shown < slots) {
        status["allocatable"][SLOT_RESOURCE] = json!(slots.to_string());
    }
    (!status.is_null()).then(|| json!({"status": status}))
}

/// Whether a pod that needs Ration would find all that it is going to find here.
fn is_open(offer: &Offer, node: &NodeObject, is_for_kuscale: bool) -> bool {
    let has_slots = node.allocatable_slots == Some(offer.allocatable_slots.into());
    (has_slots || offer.slots.is_empty())
        && offer.claimable.is_some()
        && (node.tokens[1] > Some(0.0) || is_for_kuscale)
}

async fn publish(shared: &Shared, nodes: &Api<Node>) -> kube::Result<()> {
    let (Some(node), Some(offer)) = (shared.node(), shared.offer.borrow().clone()) else {
        return Ok(());
    };
    let (name, params) = (shared.handle.node_name(), PatchParams::default());
    if let Some(patch) =
        difference(&node, &offer, shared.slots_are_registered.load(Ordering::SeqCst))
    {
        nodes.patch_status(name, &params, &Patch::Merge(patch)).await?;
    } else if node.untainting.is_some() && is_open(&offer, &node, shared.settings.kuscale_manifests)
    {
        nodes.patch(name, &params, &Patch::Merge(node.untainting)).await?;
    }
    Ok(())
}

pub(super) async fn keep_published(shared: Arc<Shared>, client: Client) {
    let (nodes, mut node, mut offers) =
        (Api::all(client), shared.node.clone(), shared.offer.subscribe());
    loop {
        let outcome = publish(&shared, &nodes).await;
        let problem =
            outcome.as_ref().err().and_then(|error| refusal("update the Node object", error));
        shared.handle.tell(Notice::Problem("the Node object", problem));
        if outcome.is_err() {
            tokio::time::sleep(RETRY).await;
            continue;
        }
        tokio::select! {
            _ = node.changed() => {}
            _ = offers.changed() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_sent_and_a_key_is_removed_and_not_zeroed() {
        let sent = |tokens, capacity| {
            let (node, offer) = (
                NodeObject { tokens, ..Default::default() },
                Offer { capacity, ..Default::default() },
            );
            difference(&node, &offer, true).map(|patch| patch["status"].clone())
        };
        let both = |value: Value| {
            Some(
                json!({"capacity": {TOKEN_RESOURCE: value}, "allocatable": {TOKEN_RESOURCE: value}}),
            )
        };
        assert_eq!(sent([Some(0.0); 2], Capacity::Tokens(800)), both(json!("800")));
        assert_eq!(sent([Some(8.0); 2], Capacity::Absent), both(Value::Null));
        assert_eq!(
            sent([Some(8.0); 2], Capacity::Closed),
            Some(json!({"allocatable": {TOKEN_RESOURCE: "0"}}))
        );
        assert_eq!(
            [Capacity::Tokens(8), Capacity::AsItIs].map(|it| sent([Some(8.0); 2], it)),
            [None, None]
        );
    }

    #[test]
    fn a_node_is_open_once_it_has_tokens_and_its_claims_are_settled() {
        let is_open = |tokens, claimable| {
            let node = NodeObject { tokens: [Some(tokens); 2], ..Default::default() };
            is_open(&Offer { claimable, ..Default::default() }, &node, false)
        };
        assert_eq!(
            [is_open(0.0, Some(vec![])), is_open(8.0, None), is_open(8.0, Some(vec![]))],
            [false, false, true]
        );
    }

    #[test]
    fn slots_are_raised_only_once_kubelet_has_them() {
        let is_sent = |shown, has_them| {
            let node = NodeObject { allocatable_slots: Some(shown), ..Default::default() };
            difference(&node, &Offer { allocatable_slots: 13, ..Default::default() }, has_them)
                .is_some()
        };
        assert_eq!(
            [is_sent(16.0, false), is_sent(0.0, false), is_sent(0.0, true)],
            [true, false, true]
        );
    }
}

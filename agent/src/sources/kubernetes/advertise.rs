//! Keeping what the node offers up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::allocations::{self, Checkpoint, Holding};
use super::cdi::Specs;
use super::claims::Slice;
use super::delivery::{self, Routes};
use super::manifest::{Manifest, Manifests};
use super::offer::{self, Capacity, Market, Offer};
use super::{Shared, uninstall};
use crate::host::now;
use crate::model::{Device, Notice, Result, Snapshot};

const AWAITS_DRAIN: &str = "pods here may hold tokens as an earlier release's devices, which a reboot fails: drain the node once";
const CROSSING: &str = "the node sells no tokens until kubelet has forgotten an earlier release's plugin, within 5 minutes";
const HAS_SLOTS: &str = "GPUs will be sold by claim once no pod holds a slot";
const HAS_CLAIMS: &str = "GPUs will be sold by slot once no pod holds a claim";
const NO_NVML: &str = "the GPU Operator has set this node up, but the agent has no NVML and so sells no GPU: set the chart's agent.runtimeClassName to nvidia";
const SOLD_ELSEWHERE: &str =
    "NVIDIA's device plugin or DRA driver sells this node's GPUs, so Ration does not";
const NO_SHARING: &str =
    "each claim takes a whole GPU, since the feature gate DRAConsumableCapacity is off";

#[derive(Default)]
pub(super) struct Advertiser {
    /// The token ids that pods hold.
    held: BTreeSet<u32>,
    has_token_plugin: bool,
    /// The unfinished pods with tokens or slots when that was last looked up, and the checkpoint's time.
    looked_up: Option<(Option<BTreeSet<String>>, Option<SystemTime>)>,
    specs: Specs,
}

impl Advertiser {
    /// Withholds the GPUs that no container could be given, and says why.
    fn routes(&mut self, shared: &Shared, node: &Snapshot) -> Routes {
        let routes = delivery::find_routes(&shared.settings, &mut self.specs, &node.offered);
        let lacking =
            routes.iter().filter(|(_, route)| route.is_err()).map(|(uuid, _)| uuid.clone());
        shared.handle.gpus().withhold(lacking.collect());
        let problem = delivery::problem(&routes, routes.keys().map(String::as_str));
        shared.handle.tell(Notice::Problem("GPU injection", problem));
        routes
    }

    /// Kubelet's `list` may be long, so it is read only after a change. Asking for it also has kubelet
    /// forget the devices of ended pods, without which it would want more of their kind for the next.
    fn look_up(
        &mut self,
        shared: &Shared,
        manifests: Option<&Manifests>,
        list: impl FnOnce() -> Result<BTreeMap<String, Holding>>,
    ) {
        let is_holder = |pod: &&Manifest| pod.tokens + pod.slots > 0.0 && !pod.finished;
        let holders = || manifests.into_iter().flat_map(Manifests::values).filter(is_holder);
        let uids = manifests.map(|_| BTreeSet::from_iter(holders().map(|pod| pod.uid.clone())));
        let written =
            allocations::checkpoint_file(&shared.settings).metadata().and_then(|it| it.modified());
        let just_granted = std::mem::take(&mut *shared.granted.lock());
        let state = (uids, written.ok());
        if self.looked_up.as_ref() != Some(&state) {
            let Checkpoint { mut holdings, has_token_plugin } =
                allocations::checkpoint(&shared.settings);
            holdings.retain(|uid, _| state.0.as_ref().is_none_or(|uids| uids.contains(uid)));
            let listed = list();
            for (pod, listed) in
                holders().filter_map(|pod| Some((pod, listed.as_ref().ok()?.get(&pod.name)?)))
            {
                let containers = &mut holdings.entry(pod.uid.clone()).or_default().containers;
                listed.containers.iter().for_each(|(name, it)| {
                    _ = containers.entry(name.clone()).or_insert(it.clone())
                });
            }
            let containers = || {
                holdings
                    .iter()
                    .flat_map(|(uid, it)| it.containers.values().map(move |it| (uid, it)))
            };
            self.held = containers().flat_map(|(_, granted)| granted.tokens.clone()).collect();
            let slots = containers().filter(|(_, it)| !it.slots.is_empty());
            shared
                .books
                .lock()
                .set_held(slots.map(|(uid, it)| (uid.clone(), it.slots.clone())).collect());
            (self.has_token_plugin, self.looked_up) =
                (has_token_plugin, listed.ok().map(|_| state));
        }
        self.held.extend(just_granted);
    }

    pub(super) fn advertise(
        &mut self,
        shared: &Shared,
        node: &Snapshot,
        manifests: Option<&Manifests>,
        list: impl FnOnce() -> Result<BTreeMap<String, Holding>>,
    ) -> Result<()> {
        let settings = &shared.settings;
        if settings.kuscale_manifests {
            match offer::check_size(offer::whole(node.tokens.0)) {
                Err(error) if shared.offer.borrow().is_none() => return Err(error),
                checked => shared
                    .handle
                    .tell(Notice::Problem("size", checked.err().map(|it| it.to_string()))),
            }
        }
        self.look_up(shared, manifests, list);
        let market = Market {
            is_for_kuscale: settings.kuscale_manifests,
            is_leaving: manifests.is_some_and(uninstall::is_asked),
            has_plugin: self.has_token_plugin,
            has_holders: !self.held.is_empty(),
            asked: manifests.map(|_| sum(manifests, |pod| pod.tokens)),
            admitted: sum(manifests, |pod| pod.admitted.map_or(0.0, |_| pod.tokens)),
            published: offer::whole(shared.node().and_then(|it| it.tokens[0]).unwrap_or(0.0)),
        };
        let (capacity, devices) = market.sale(offer::tokens_for_sale(node));
        let mut offer = Offer {
            capacity,
            token_ids: devices.map(|count| offer::token_ids(count, &self.held)),
            gpus: node.offered.clone(),
            routes: self.routes(shared, node),
            ..Offer::default()
        };
        let going_over = add_gpus(&mut offer, shared, manifests, market.is_leaving);

        let notes = [
            (devices.is_some() && !settings.kuscale_manifests, AWAITS_DRAIN),
            (capacity == Capacity::Closed, CROSSING),
            (going_over, if settings.dra { HAS_SLOTS } else { HAS_CLAIMS }),
            (node.gpus.is_empty() && self.specs.has_management(), NO_NVML),
            (node.offered.is_empty() && node.gpus.iter().any(|gpu| !gpu.mig), SOLD_ELSEWHERE),
            (shared.has_slice(|slice| slice.is_own() && !slice.is_shared), NO_SHARING),
        ];
        let notes =
            notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
        shared.handle.tell(Notice::Notes(notes.collect()));
        if shared.offer.borrow().as_deref() != Some(&offer) {
            shared.offer.send_replace(Some(Arc::new(offer)));
        }
        Ok(())
    }
}

/// Over the unfinished pods.
fn sum(manifests: Option<&Manifests>, amount: fn(&Manifest) -> f64) -> u32 {
    let pods = manifests.into_iter().flat_map(Manifests::values);
    offer::whole(pods.filter(|pod| !pod.finished).map(amount).sum())
}

/// Offers the GPUs as slots or for claims, but not while any of the other kind is held or on sale.
/// Returns whether that is so.
fn add_gpus(
    offer: &mut Offer,
    shared: &Shared,
    manifests: Option<&Manifests>,
    is_leaving: bool,
) -> bool {
    let settings = &shared.settings;
    let is_here = |uid: &str| manifests.is_none_or(|all| all.contains_key(uid));
    let has_claims = shared.prepared.lock().pods().any(is_here) || shared.has_slice(Slice::is_own);
    let has_slots = sum(manifests, |pod| pod.admitted.map_or(0.0, |_| pod.slots)) > 0
        || shared.node().and_then(|it| it.allocatable_slots) > Some(0.0);
    let works =
        |gpu: &Device| gpu.healthy && offer.routes.get(&gpu.uuid).is_some_and(|it| it.is_ok());

    let sells_claims = settings.dra && !has_slots && !is_leaving;
    let claimable =
        Vec::from_iter(offer.gpus.iter().filter(|gpu| sells_claims && works(gpu)).cloned());
    // A pod that comes before kubelet knows the driver is not tried again for up to 90 s.
    let is_early = !claimable.is_empty() && !shared.driver_is_registered.load(Ordering::SeqCst);
    offer.claimable = (manifests.is_some() && !is_early).then_some(claimable);

    let sells_slots = !settings.dra && !has_claims;
    if settings.sells_slots() && (sells_slots || has_slots || manifests.is_none()) {
        let gpus = Vec::from_iter(offer.gpus.iter().map(|gpu| (gpu.uuid.as_str(), works(gpu))));
        let asked = sum(manifests, |pod| pod.slots);
        (offer.slots, offer.allocatable_slots) =
            shared.books.lock().offer(now(), &gpus, sells_slots, asked);
    }
    if settings.dra { has_slots } else { has_claims }
}

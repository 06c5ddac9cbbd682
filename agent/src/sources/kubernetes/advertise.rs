//! Keeping what the node offers up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Shared;
use super::allocations::{self, Holding};
use super::cdi::Specs;
use super::delivery::{self, Routes};
use super::manifest::{Manifest, Manifests};
use super::offer::{self, Offer};
use crate::model::{Notice, Result, Snapshot};

#[derive(Default)]
pub(super) struct Advertiser {
    /// The token ids that pods hold.
    held: BTreeSet<u32>,
    /// The running pods with tokens when that was last looked up.
    holders: Option<BTreeSet<String>>,
    specs: Specs,
    has_warned_of_nvml: bool,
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
        if node.gpus.is_empty()
            && self.specs.has_management()
            && !std::mem::replace(&mut self.has_warned_of_nvml, true)
        {
            tracing::warn!(
                "the GPU Operator has set this node up, but the agent has no NVML and so offers no slots: set the chart's agent.runtimeClassName to nvidia"
            );
        }
        routes
    }

    /// Kubelet's `list` is long, so it is read only when the pods have changed.
    pub(super) fn advertise(
        &mut self,
        shared: &Shared,
        node: &Snapshot,
        manifests: Option<&Manifests>,
        list: impl FnOnce() -> Result<BTreeMap<String, Holding>>,
    ) -> Result<()> {
        let is_first = shared.offer.borrow().is_none();
        match offer::check_size(offer::whole(node.tokens)) {
            Err(error) if is_first => return Err(error),
            checked => {
                shared.handle.tell(Notice::Problem("size", checked.err().map(|it| it.to_string())))
            }
        }
        let running = |manifest: &&Manifest| manifest.tokens > 0.0 && !manifest.finished;
        let holders: Option<BTreeSet<String>> =
            manifests.map(|all| all.values().filter(running).map(|pod| pod.uid.clone()).collect());
        let just_granted = std::mem::take(&mut *shared.granted.lock());
        if is_first || holders != self.holders {
            let mut stored = allocations::checkpoint(&shared.settings);
            stored.retain(|uid, _| holders.as_ref().is_none_or(|holders| holders.contains(uid)));
            let holdings = stored.into_values().chain(list().unwrap_or_default().into_values());
            let containers = holdings.flat_map(|holding| holding.containers.into_values());
            (self.held, self.holders) =
                (containers.flat_map(|granted| granted.tokens).collect(), holders);
        }
        self.held.extend(just_granted);
        let routes = self.routes(shared, node);
        let offer = Offer::of(node, &self.held, routes);
        if shared.offer.borrow().as_deref() != Some(&offer) {
            shared.offer.send_replace(Some(Arc::new(offer)));
        }
        Ok(())
    }
}

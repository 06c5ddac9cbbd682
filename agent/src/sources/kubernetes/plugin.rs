//! The device plugin service that kubelet calls, one for tokens and one for GPU slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ration_kube::SLOT_RESOURCE;
use ration_proto::deviceplugin::device_plugin_server::DevicePlugin;
use ration_proto::deviceplugin::{
    self as api, ContainerAllocateResponse, DevicePluginOptions, Empty,
};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::allocations::Granted;
use super::manifest::Manifests;
use super::offer::whole;
use super::{Shared, inject, slots};
use crate::host::now;
use crate::model::{ErrorKind, Result};

/// Allocations this close together are taken to be for one pod.
const SAME_POD: Duration = Duration::from_millis(250);
/// How much later than kubelet the agent may hear of a new pod.
const WATCH_LAG: Duration = Duration::from_millis(100);

type Answer<T> = std::result::Result<Response<T>, Status>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tokens,
    Slots,
}

impl Kind {
    pub(super) fn resource(self, shared: &Shared) -> &'static str {
        if self == Self::Tokens { shared.settings.token_resource() } else { SLOT_RESOURCE }
    }

    pub(super) fn options(self) -> DevicePluginOptions {
        DevicePluginOptions { get_preferred_allocation_available: self == Self::Slots }
    }
}

#[derive(Clone)]
pub(super) struct Plugin {
    pub(super) shared: Arc<Shared>,
    pub(super) kind: Kind,
    /// How many device lists kubelet is following.
    pub(super) followers: Arc<AtomicUsize>,
    /// Closes when this socket is given up.
    pub(super) open: watch::Receiver<()>,
    /// The GPU of the last allocation, and its time.
    pub(super) recent: Arc<Mutex<Option<(String, Instant)>>>,
}

impl Plugin {
    fn per_gpu(&self) -> u32 {
        self.shared.handle.config().node.gpu_slots
    }

    /// Sends the device list whenever it changes, until kubelet or the socket goes away.
    async fn send_lists(
        mut self,
        lists: mpsc::Sender<std::result::Result<api::ListAndWatchResponse, Status>>,
    ) {
        let mut offers = self.shared.offer.subscribe();
        let mut last = None;
        loop {
            let offer = offers.borrow_and_update().clone().unwrap_or_default();
            let devices =
                if self.kind == Kind::Tokens { offer.token_devices() } else { offer.slots.clone() };
            let same = last.replace(devices.clone()).as_ref() == Some(&devices);
            if !same && lists.send(Ok(api::ListAndWatchResponse { devices })).await.is_err() {
                return;
            }
            tokio::select! {
                _ = offers.changed() => {}
                _ = self.open.changed() => return,
                () = lists.closed() => return,
            }
        }
    }

    /// If this may be for a pod with several containers: that pod's slots, and the GPU of its last
    /// allocation. Kubelet does not say, and a Job's pods arrive as close together as one pod's containers.
    async fn same_pod(&self) -> Option<(u32, Option<String>)> {
        let recent = self.recent.lock().clone().filter(|(_, at)| at.elapsed() < SAME_POD);
        tokio::time::sleep(WATCH_LAG).await;
        let several = |pods: &Manifests| {
            pods.values()
                .filter(|pod| pod.awaits_slots_for_several)
                .map(|pod| whole(pod.slots))
                .max()
        };
        Some((self.shared.pods.read(several)??, recent.map(|(gpu, _)| gpu)))
    }

    fn allocate_container(&self, ids: &[String]) -> Result<ContainerAllocateResponse> {
        let handle = &self.shared.handle;
        let (offer, mut granted, mut gate) = (self.shared.offer(), Granted::default(), None);
        let grants = match self.kind {
            Kind::Tokens => {
                granted.tokens = ids.iter().filter_map(|id| id.parse().ok()).collect();
                self.shared.granted.lock().extend(&granted.tokens);
                inject::first_gpu(&offer.gpus)
            }
            Kind::Slots => {
                let is_sold = |id: &&String| offer.slots.iter().any(|slot| slot.id == **id);
                if let Some(unknown) = ids.iter().find(|id| !is_sold(id)) {
                    return Err(
                        ErrorKind::NotFound.because(format!("this node has no GPU slot {unknown}"))
                    );
                }
                granted.slots = ids.iter().cloned().collect();
                gate = self.shared.books.lock().admit(now(), &granted.slots)?;
                slots::grants([&granted.slots], self.per_gpu(), &offer.gpus)
            }
        };
        let _ = self.shared.wake.try_send(());
        let mut response = ContainerAllocateResponse::default();
        if let Some(dir) =
            inject::container_dir(&handle.config(), &granted).filter(|_| !grants.is_empty())
        {
            response = inject::with_gpus(handle, &dir, &grants, &offer.routes)?;
            inject::hold(handle, dir, grants)?;
        }
        response.devices.extend(gate);
        // Only now, or a slow disk would part a pod's containers.
        if let (Kind::Slots, Some(id)) = (self.kind, ids.last()) {
            *self.recent.lock() = Some((slots::gpu_of(id).to_owned(), Instant::now()));
        }
        Ok(response)
    }
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream =
        ReceiverStream<std::result::Result<api::ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Answer<DevicePluginOptions> {
        Ok(Response::new(self.kind.options()))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Answer<Self::ListAndWatchStream> {
        let (lists, stream) = mpsc::channel(1);
        let (plugin, followers) = (self.clone(), Arc::clone(&self.followers));
        followers.fetch_add(1, Ordering::SeqCst);
        tokio::spawn(async move {
            plugin.send_lists(lists).await;
            followers.fetch_sub(1, Ordering::SeqCst);
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<api::PreferredAllocationRequest>,
    ) -> Answer<api::PreferredAllocationResponse> {
        let rule = (self.shared.handle.config().node.gpu_packing, self.per_gpu());
        let (in_all, recent) = self.same_pod().await.unwrap_or_default();
        let choose = |asked: &api::ContainerPreferredAllocationRequest| {
            let (count, kept) =
                (asked.allocation_size.try_into().unwrap_or(0), &asked.must_include_ids);
            let free = self.shared.books.lock().with_room(&asked.available_ids, kept);
            // The first container goes where the others will fit too.
            let begins_on = || {
                slots::choose(&free, kept, in_all as usize, None, rule)
                    .first()
                    .map(|id| slots::gpu_of(id).to_owned())
            };
            api::DeviceIds {
                ids: slots::choose(
                    &free,
                    kept,
                    count,
                    recent.clone().or_else(begins_on).as_deref(),
                    rule,
                ),
            }
        };
        let container_responses = request.get_ref().container_requests.iter().map(choose).collect();
        Ok(Response::new(api::PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(
        &self,
        request: Request<api::AllocateRequest>,
    ) -> Answer<api::AllocateResponse> {
        let plugin = self.clone();
        let allocated = self.shared.handle.blocking(move |_| {
            let containers = request.get_ref().container_requests.iter();
            containers
                .map(|container| plugin.allocate_container(&container.ids))
                .collect::<Result<_>>()
        });
        Ok(Response::new(api::AllocateResponse { container_responses: allocated.await? }))
    }
}

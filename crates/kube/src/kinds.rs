//! The kinds of object that Ration watches. Their parsers are large, so they are compiled here once, and
//! not in each crate that keeps a mirror.

use std::pin::Pin;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{LimitRange, Namespace, Node, Pod, ResourceQuota};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use tokio_stream::Stream;

use crate::dra::ResourceSlice;

type Events<K> = Pin<Box<dyn Stream<Item = watcher::Result<Event<K>>> + Send>>;

/// A kind of object that can be mirrored.
pub trait Kind: Resource<DynamicType = ()> + Sized + Send + 'static {
    /// Lists the selected objects, and then follows their changes.
    fn watch(api: Api<Self>, selection: Config) -> Events<Self>;
}

macro_rules! kinds {
    ($($kind:ty),*) => {$(
        impl Kind for $kind {
            #[inline(never)]
            fn watch(api: Api<Self>, selection: Config) -> Events<Self> {
                Box::pin(watcher(api, selection))
            }
        }
    )*};
}

kinds!(
    Deployment,
    EndpointSlice,
    HorizontalPodAutoscaler,
    LimitRange,
    Namespace,
    Node,
    Pod,
    ResourceQuota,
    ResourceSlice,
    StatefulSet
);

//! The objects of `resource.k8s.io/v1`, which came after the oldest Kubernetes that Ration runs on.

use k8s_openapi::{ClusterResourceScope, Metadata, NamespaceResourceScope, Resource};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

const API_VERSION: &str = "resource.k8s.io/v1";

macro_rules! object {
    ($(#[$doc:meta])* $kind:ident, $plural:literal, $scope:ty) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default)]
        #[allow(missing_docs, reason = "as in every object")]
        pub struct $kind {
            pub metadata: ObjectMeta,
            pub spec: Value,
            pub status: Value,
        }

        impl Resource for $kind {
            const API_VERSION: &str = API_VERSION;
            const GROUP: &str = "resource.k8s.io";
            const KIND: &str = stringify!($kind);
            const VERSION: &str = "v1";
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

object!(
    /// Devices that a node offers.
    ResourceSlice, "resourceslices", ClusterResourceScope
);
object!(
    /// What a pod asks of those, and what it has been given.
    ResourceClaim, "resourceclaims", NamespaceResourceScope
);

/// Whether the API server has these objects.
pub async fn has_dra(client: &kube::Client) -> kube::Result<bool> {
    match client.list_api_group_resources(API_VERSION).await {
        Err(kube::Error::Api(refusal)) if refusal.code == 404 => Ok(false),
        listed => listed.map(|_| true),
    }
}

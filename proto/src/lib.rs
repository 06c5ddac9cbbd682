//! Ration's gRPC API, and the parts of kubelet's that it uses. The `.proto` files are the reference.

/// The `ration.v1` package.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("ration.v1");

    impl Pod {
        /// `namespace/name`, or the name alone outside Kubernetes.
        pub fn full_name(&self) -> String {
            if self.namespace.is_empty() {
                self.name.clone()
            } else {
                format!("{}/{}", self.namespace, self.name)
            }
        }

        /// Whether it is only watched for its namespace's label, and has no budget.
        pub fn is_on_trial(&self) -> bool {
            self.state == "observed" && self.reservation <= 0.0
        }

        /// What `owner`'s pod is called if another user has one of that `name`.
        pub fn namesake(name: &str, owner: &str) -> String {
            format!("{name}@{owner}")
        }

        /// Cuts the command down to its program, since arguments can hold secrets.
        pub fn hide_arguments(&mut self) {
            self.command.truncate(self.command.find(' ').unwrap_or(self.command.len()));
        }
    }

    /// The encoded descriptors, for server reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ration.v1.bin"));
}

/// Kubelet's device plugin API.
#[allow(missing_docs, reason = "generated")]
pub mod deviceplugin {
    tonic::include_proto!("v1beta1");
}

/// Kubelet's pod-resources API.
#[allow(missing_docs, reason = "generated")]
pub mod podresources {
    tonic::include_proto!("v1");
}

/// Kubelet's API for DRA drivers.
#[allow(missing_docs, reason = "generated")]
pub mod dra {
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}

/// How kubelet finds those.
#[allow(missing_docs, reason = "generated")]
pub mod pluginregistration {
    tonic::include_proto!("pluginregistration");
}

//! The names that users write in their manifests.

/// The extended resource that reserves tokens.
pub const TOKEN_RESOURCE: &str = "ration.dev/token";
/// The same in manifests that were written for KuScale.
pub const KUSCALE_TOKEN_RESOURCE: &str = "kuscale.com/token";
/// Both of those.
pub const TOKEN_RESOURCES: [&str; 2] = [TOKEN_RESOURCE, KUSCALE_TOKEN_RESOURCE];
/// The extended resource that reserves a part of a GPU.
pub const SLOT_RESOURCE: &str = "ration.dev/gpu-slot";
/// The DRA driver, and its class of devices.
pub const DRA_DRIVER: &str = "gpu.ration.dev";
/// What NVIDIA's device plugin sells.
pub const NVIDIA_RESOURCE: &str = "nvidia.com/gpu";
/// NVIDIA's DRA driver.
pub const NVIDIA_DRIVER: &str = "gpu.nvidia.com";
/// What the key of each of Ration's annotations starts with.
pub const ANNOTATION_PREFIX: &str = "ration.dev/";
/// After that prefix, the annotation on an agent's own pod that has it free its node.
pub const UNINSTALL_ANNOTATION: &str = "uninstall";

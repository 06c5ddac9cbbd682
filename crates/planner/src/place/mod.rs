//! Placement: which nodes can take a pod, and which of them is best.

mod cluster;
mod ended;
mod mix;
mod node;
mod room;
mod verdict;

pub use cluster::Cluster;
pub use verdict::{Fit, Rejection, Verdict, priorities};

/// What a new pod asks for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    /// Its reservation.
    pub tokens: f64,
    /// The memory that it needs.
    pub memory_bytes: u64,
    /// Its GPU slots. With none it uses no GPU.
    pub gpu_slots: u32,
    /// Names the pods that do the same work, whose mix of CPU and GPU it is taken to have.
    pub workload: String,
}

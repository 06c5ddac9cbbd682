//! What the agent knows of a pod and its node, as plain data. No I/O and no clock.

mod bandwidth;
mod cgroup;
mod command;
mod counter;
mod error;
mod files;
mod gpu;
mod job;
mod meter;
mod problem;
mod record;
mod snapshot;
mod spec;
mod time;
mod trial;

pub(crate) use bandwidth::Bandwidth;
pub(crate) use cgroup::{Cgroup, Created, IDLE_WEIGHT};
pub(crate) use command::{
    Answer, Change, Command, LEDGER_PROBLEM, NewPod, Notice, Removal, Wishes,
};
pub use error::{Error, ErrorKind};
pub(crate) use error::{OnFile, Result};
pub(crate) use files::{
    CpuTotals, Fallback, Found, Limits, Op, Opening, Outcome, ReadBack, Remains,
};
pub(crate) use gpu::{
    Device, Format, GpuLimit, GpuReading, GpuSource, GpuTerms, GpuTotals, Grant, Outsider,
    ShimSource,
};
pub(crate) use job::{Asker, Booking, Changes, Job, Member, User};
pub(crate) use meter::Meter;
pub(crate) use problem::{Bypass, Part, Problem};
pub(crate) use record::{
    Account, Entry, Hold, Marks, NodeFacts, Record, State, Statement, Usage, Weights,
};
pub(crate) use snapshot::{PodView, Snapshot, Steering, Writes};
pub(crate) use spec::{
    Figure, Flaw, KubernetesPod, Origin, Planned, PodId, Spec, check_name, check_pod_name,
};
pub(crate) use time::{Monotonic, nanos};
pub(crate) use trial::{Glance, Size, Trial, TrialPod};

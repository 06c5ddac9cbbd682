//! The DRA driver: a slice for each GPU tells the scheduler its memory, and kubelet has each claim
//! prepared before its pod starts, also after a reboot.

mod authority;
mod plugin;
mod prepared;
mod slices;

pub(super) use self::plugin::serve;
pub(super) use self::prepared::{Claimed, Prepared};
pub(super) use self::slices::{Slice, keep_slices};

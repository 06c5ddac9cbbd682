//! The GPUs that NVML lists, and which of them are fit for work.

use std::collections::BTreeSet;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};

use crate::model::Device;

/// The Xids that a program causes, and that leave the GPU sound.
const PROGRAMS_OWN: [u64; 6] = [13, 31, 43, 45, 68, 109];
/// The most events that are read from one GPU in one check.
const MOST_EVENTS: usize = 64;

/// What outlasts one opening of NVML.
#[derive(Default)]
pub(super) struct Inventory {
    /// A GPU that no longer answers stays listed, as unhealthy.
    pub(super) devices: Vec<Device>,
    /// Those that have had a critical Xid.
    faulty: BTreeSet<String>,
}

/// A source of critical Xids for each GPU that offers one.
pub(super) fn watch_xids(nvml: &Nvml) -> Vec<EventSet<'_>> {
    let watch = |index| {
        let set = nvml.create_event_set().ok()?;
        nvml.device_by_index(index).ok()?.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
    };
    (0..nvml.device_count().unwrap_or(0)).filter_map(watch).collect()
}

fn describe(index: u32, device: &nvml_wrapper::Device) -> Result<Device, NvmlError> {
    let memory = device.memory_info()?;
    Ok(Device {
        uuid: device.uuid()?,
        index,
        minor: device.minor_number().ok(),
        name: device.name()?,
        memory_bytes: memory.total.saturating_sub(memory.reserved),
        reserved_bytes: memory.reserved,
        mig: device.mig_mode().is_ok_and(|mode| mode.current != 0),
        healthy: true,
    })
}

impl Inventory {
    /// Brings the list up to date, and says whether every GPU has answered.
    pub(super) fn check(&mut self, nvml: &Nvml, xids: &[EventSet<'_>]) -> bool {
        self.devices.iter_mut().for_each(|device| device.healthy = false);
        let count = match nvml.device_count() {
            Ok(count) => count,
            Err(NvmlError::DriverNotLoaded | NvmlError::LibRmVersionMismatch) => {
                // The next driver will have reset the GPUs.
                self.faulty.clear();
                return false;
            }
            Err(_) => return false,
        };
        for event in
            xids.iter().flat_map(|set| std::iter::from_fn(|| set.wait(0).ok()).take(MOST_EVENTS))
        {
            if let (Some(XidError::Value(xid)), Ok(uuid)) = (event.event_data, event.device.uuid())
                && !PROGRAMS_OWN.contains(&xid)
                && self.faulty.insert(uuid.clone())
            {
                tracing::warn!(
                    "{uuid} has had Xid {xid}, and gets no new pods until the agent or the driver restarts"
                );
            }
        }
        let found = Vec::from_iter(
            (0..count).flat_map(|index| describe(index, &nvml.device_by_index(index)?)),
        );
        let answered = found.len();
        for device in
            found.into_iter().map(|it| Device { healthy: !self.faulty.contains(&it.uuid), ..it })
        {
            match self.devices.iter_mut().find(|known| known.uuid == device.uuid) {
                Some(known) => *known = device,
                None => self.devices.push(device),
            }
        }
        answered == self.devices.len()
    }
}

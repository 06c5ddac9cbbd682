//! One pod's pages, and what the agent knows about it for certain.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::directory::Directory;
use super::meter::Meter;
use super::{GpuReading, Gpus, PodSettings};
use crate::control::{ANY_GPU, BLOCK_ON_SYNC, Control, Share, Terms};
use crate::mapping::Mapping;
use crate::usage::Usage;
use crate::{MAX_GPUS, MAX_PROCESSES, Uuid, clock};

pub(super) struct Pod {
    pub(super) control: Mapping<Control>,
    pub(super) usage: Mapping<Usage>,
    /// The control page and the usage page.
    pub(super) files: [File; 2],
    pub(super) closed: AtomicBool,
    pub(super) version_mismatches: AtomicU64,
    state: Mutex<State>,
    /// With the terms last saved in it. `None` once the directory is no longer ours.
    directory: Mutex<Option<(Directory, Vec<u8>)>>,
}

#[derive(Default)]
struct State {
    /// The slots in use, each with its pid once that has been welcomed.
    slots: BTreeMap<usize, Option<u32>>,
    departed: Vec<u32>,
    /// When the pod first got its pages. Until then they are not touched, and take no memory.
    shared_at: Option<u64>,
    gpus: Vec<Opened>,
}

/// A row of the usage page. Its name is read once, so the pod cannot change it later.
struct Opened {
    uuid: Uuid,
    row: usize,
    meter: Meter,
    /// The part of the time for which it may keep other pods waiting, if that is not its limit.
    share: Option<Share>,
    borrows: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pod {
    pub(super) fn new(settings: &PodSettings, directory: Directory) -> io::Result<Self> {
        let (control, control_file) =
            Mapping::<Control>::create(c"ration-control", libc::F_SEAL_FUTURE_WRITE)?;
        let (usage, usage_file) = Mapping::create(c"ration-usage", 0)?;
        control.default.set_limits(
            Share::from_fraction(settings.limit),
            Share::from_fraction(settings.resting),
        );
        let block = if settings.block_on_sync { BLOCK_ON_SYNC } else { 0 };
        match &settings.gpus {
            Gpus::Any { memory_cap } => {
                control.init(block | ANY_GPU);
                control.default.set_memory_cap(*memory_cap);
            }
            Gpus::Only(gpus) => {
                control.init(block);
                let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidInput, why);
                for (text, cap) in gpus {
                    let uuid = Uuid::parse(text)
                        .ok_or_else(|| invalid(format!("{text:?} is not a GPU's UUID")))?;
                    control
                        .add_row(uuid, *cap)
                        .ok_or_else(|| invalid(format!("more than {MAX_GPUS} GPUs")))?;
                }
            }
        }
        Ok(Self {
            control,
            usage,
            files: [control_file, usage_file],
            closed: AtomicBool::new(false),
            version_mismatches: AtomicU64::new(0),
            state: Mutex::default(),
            directory: Mutex::new(Some((directory, Vec::new()))),
        })
    }

    /// A GPU's own row, added if the pod may use it. The state's lock keeps two threads from adding at once.
    fn row(&self, _locked: &mut State, uuid: Uuid) -> Option<&Terms> {
        self.control
            .row(uuid)
            .or_else(|| self.control.add_row(uuid, self.control.terms(uuid)?.memory_cap()))
    }

    pub(super) fn set_limits(&self, uuid: Uuid, limit: Share, resting: Share) {
        let terms = self.row(&mut lock(&self.state), uuid);
        if terms.is_some_and(|terms| terms.set_limits(limit, resting)) {
            self.control.announce();
        }
    }

    pub(super) fn set_memory_cap(&self, uuid: Uuid, cap: Option<u64>) {
        let terms = self.row(&mut lock(&self.state), uuid);
        terms.into_iter().for_each(|terms| terms.set_memory_cap(cap));
    }

    /// Sets the limit of every GPU that the pod has not opened.
    pub(super) fn set_opening_limit(&self, limit: Share) {
        let state = lock(&self.state);
        let opened: Vec<_> =
            state.gpus.iter().filter_map(|gpu| self.control.row(gpu.uuid)).collect();
        let all = self.control.rows.iter().map(|row| &row.terms).chain([&self.control.default]);
        for terms in all.filter(|terms| !opened.iter().any(|own| std::ptr::eq(*own, *terms))) {
            terms.set_limits(limit, terms.resting());
        }
    }

    pub(super) fn set_share(&self, uuid: Uuid, share: Share) {
        let mut state = lock(&self.state);
        state
            .gpus
            .iter_mut()
            .filter(|gpu| gpu.uuid == uuid)
            .for_each(|gpu| gpu.share = Some(share));
    }

    /// Returns whether that is a change.
    pub(super) fn set_borrows(&self, uuid: Uuid, borrows: bool) -> bool {
        let mut state = lock(&self.state);
        let gpu = state.gpus.iter_mut().find(|gpu| gpu.uuid == uuid);
        gpu.is_some_and(|gpu| std::mem::replace(&mut gpu.borrows, borrows) != borrows)
    }

    /// The part of an opened GPU's time for which the pod may keep others waiting, and whether it borrows.
    pub(super) fn standing(&self, uuid: Uuid) -> Option<(Share, bool)> {
        let limit = self.control.row(uuid)?.limit();
        let state = lock(&self.state);
        let gpu = state.gpus.iter().find(|gpu| gpu.uuid == uuid)?;
        Some((gpu.share.map_or(limit, |share| share.min(limit)), gpu.borrows))
    }

    /// Locks the state, after taking note of newly opened GPUs.
    fn discover(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        let Some(shared_at) = state.shared_at else { return state };
        for (row, cell) in self.usage.uuids.iter().enumerate() {
            if let Some(uuid) = cell.get()
                && state.gpus.iter().all(|gpu| gpu.row != row && gpu.uuid != uuid)
                && self.row(&mut state, uuid).is_some()
            {
                state.gpus.push(Opened {
                    uuid,
                    row,
                    meter: Meter::new(shared_at),
                    share: None,
                    borrows: false,
                });
            }
        }
        state
    }

    /// The opened GPUs, each with its row in the usage page.
    pub(super) fn opened(&self) -> Vec<(Uuid, usize)> {
        self.discover().gpus.iter().map(|gpu| (gpu.uuid, gpu.row)).collect()
    }

    pub(super) fn read(&self) -> Vec<GpuReading> {
        let read = |gpu: &mut Opened| GpuReading {
            earlier: Duration::from_nanos(self.usage.earlier[gpu.row].load(SeqCst)),
            ..gpu.meter.read(gpu.uuid, &self.usage.accounts[gpu.row], clock::now())
        };
        self.discover().gpus.iter_mut().map(read).collect()
    }

    pub(super) fn take_slot(&self) -> Option<usize> {
        let mut state = lock(&self.state);
        let slot = (0..MAX_PROCESSES).find(|slot| !state.slots.contains_key(slot))?;
        state.slots.insert(slot, None);
        Some(slot)
    }

    pub(super) fn attach(&self, slot: usize, pid: u32) {
        let mut state = lock(&self.state);
        state.slots.insert(slot, Some(pid));
        state.shared_at.get_or_insert_with(clock::now);
    }

    /// Writes off the memory and claims of a process that has gone.
    pub(super) fn write_off(&self, slot: usize) {
        for (_, row) in self.opened() {
            let process = &self.usage.accounts[row].processes[slot];
            for cell in [&process.memory, &process.working_at, &process.wanting_at] {
                cell.store(0, SeqCst);
            }
        }
    }

    pub(super) fn free_slot(&self, slot: usize) {
        let mut state = lock(&self.state);
        let pid =
            state.slots.remove(&slot).flatten().filter(|_| state.departed.len() < MAX_PROCESSES);
        state.departed.extend(pid);
    }

    pub(super) fn take_departed(&self) -> Vec<u32> {
        std::mem::take(&mut lock(&self.state).departed)
    }

    pub(super) fn attached_pids(&self) -> Vec<u32> {
        lock(&self.state).slots.values().flatten().copied().collect()
    }

    pub(super) fn set_measured(&self, uuid: Uuid, at: u64, by_pid: &BTreeMap<u32, u64>) {
        let state = lock(&self.state);
        let of = |pid: &Option<u32>| pid.and_then(|pid| by_pid.get(&pid)).map_or(0, |bytes| *bytes);
        let by_slot = state.slots.iter().map(|(slot, pid)| (*slot, of(pid)));
        self.control.news(uuid).into_iter().for_each(|news| news.set_memory(at, by_slot.clone()));
    }

    /// Saves the terms if they have changed.
    pub(super) fn save_terms(&self) -> io::Result<()> {
        if let Some((directory, saved)) = &mut *lock(&self.directory) {
            let terms = self.control.save();
            if terms != *saved {
                directory.save_terms(&terms)?;
                *saved = terms;
            }
        }
        Ok(())
    }

    pub(super) fn take_directory(&self) -> Option<Directory> {
        lock(&self.directory).take().map(|(directory, _)| directory)
    }
}

//! As much of NVML as an inventory and an audit need.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::machine::{Client, PERIOD, PERIODS};
use crate::shared::{self, Locked, Shared};
use crate::{GPU_MEMORY, GPU_NAME, gpu_uuid, write_text};

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const TIMEOUT: u32 = 10;
const GPU_IS_LOST: u32 = 15;

static SHARED: Mutex<Option<Shared>> = Mutex::new(None);
/// Whether the driver has been unloaded since NVML was started.
static IS_STALE: AtomicBool = AtomicBool::new(false);
const CRITICAL_XID: u64 = 8;

/// A GPU's index in the machine, plus one.
type Device = usize;

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct Event {
    device: Device,
    kind: u64,
    xid: u64,
    instances: [u32; 2],
}

#[repr(C)]
struct ProcessInfo {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

#[repr(C)]
struct Sample {
    pid: u32,
    timestamp: u64,
    /// Cores, memory, encoder and decoder.
    percent: [u32; 4],
}

fn call(action: impl FnOnce(&mut Shared) -> Result<(), u32>) -> u32 {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(shared) = shared.as_mut() else { return UNINITIALIZED };
    while shared.switch("hang").is_some() {
        std::thread::sleep(Duration::from_millis(20));
    }
    IS_STALE.fetch_or(shared.switch("unloaded").is_some(), Relaxed);
    if IS_STALE.load(Relaxed) {
        return DRIVER_NOT_LOADED;
    }
    action(shared).err().unwrap_or(0)
}

fn check(shared: &Shared, gpu: usize) -> Result<usize, u32> {
    let lost = shared.switch("lost").is_some_and(|text| text.trim().parse().unwrap_or(0) == gpu);
    if lost { Err(GPU_IS_LOST) } else { Ok(gpu) }
}

fn on(device: Device, action: impl FnOnce(&mut Shared, usize) -> Result<(), u32>) -> u32 {
    call(|shared| {
        let gpu = check(shared, device.checked_sub(1).ok_or(INVALID_ARGUMENT)?)?;
        action(shared, gpu)
    })
}

fn put<T>(out: Option<&mut T>, value: T) -> Result<(), u32> {
    *out.ok_or(INVALID_ARGUMENT)? = value;
    Ok(())
}

fn put_list<T>(items: Vec<T>, list: *mut T, count: Option<&mut u32>) -> Result<(), u32> {
    let room = std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, items.len() as u32) as usize;
    if !items.is_empty() && (list.is_null() || room < items.len()) {
        return Err(INSUFFICIENT_SIZE);
    }
    for (index, item) in items.into_iter().enumerate() {
        // SAFETY: the C caller has said that the list has this much room.
        unsafe { list.add(index).write(item) };
    }
    Ok(())
}

fn put_text(text: &str, buffer: *mut u8, size: u32) -> Result<(), u32> {
    // SAFETY: the C caller has said that the buffer has this much room.
    unsafe { write_text(text, buffer, size as usize) };
    if text.len() < size as usize { Ok(()) } else { Err(INSUFFICIENT_SIZE) }
}

fn live<'a>(machine: &'a Locked<'_>, gpu: usize) -> impl Iterator<Item = (u32, &'a Client)> {
    let on_gpu =
        machine.known().filter(move |(_, client)| client.gpu as usize == gpu && client.alive != 0);
    on_gpu.filter_map(|(slot, client)| Some((machine.pid_of(slot)?, client)))
}

fn percent<'a>(clients: impl Iterator<Item = &'a Client>, periods: &std::ops::Range<u64>) -> u32 {
    let busy: u64 = clients
        .flat_map(|client| client.history)
        .filter(|[n, _]| periods.contains(n))
        .map(|[_, t]| t)
        .sum();
    let all = periods.end.saturating_sub(periods.start).max(1) * PERIOD;
    ((busy * 100 + all / 2) / all) as u32
}

fn without_mig(shared: &mut Shared) -> Result<Locked<'_>, u32> {
    if shared.switch("mig").is_some() { Err(NOT_SUPPORTED) } else { Ok(shared.lock()) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    let Ok(shared) = Shared::open(&shared::default_dir()) else { return DRIVER_NOT_LOADED };
    *SHARED.lock().unwrap_or_else(PoisonError::into_inner) = Some(shared);
    IS_STALE.store(false, Relaxed);
    call(|_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: u32) -> u32 {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    call(|_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut u8, size: u32) -> u32 {
    call(|_| put_text("0.0-simulated", buffer, size))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Option<&mut u32>) -> u32 {
    call(|shared| put(count, shared.present_gpus().len() as u32))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: Option<&mut Device>) -> u32 {
    call(|shared| {
        put(
            device,
            check(shared, *shared.present_gpus().get(index as usize).ok_or(INVALID_ARGUMENT)?)? + 1,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(
    uuid: *const c_char,
    device: Option<&mut Device>,
) -> u32 {
    // SAFETY: the caller passes a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    call(|shared| {
        let gpu = shared
            .present_gpus()
            .into_iter()
            .find(|&gpu| gpu_uuid(gpu) == uuid)
            .ok_or(NOT_FOUND)?;
        put(device, check(shared, gpu)? + 1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(device: Device, index: Option<&mut u32>) -> u32 {
    on(device, |shared, gpu| {
        put(index, shared.present_gpus().iter().position(|&g| g == gpu).ok_or(NOT_FOUND)? as u32)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(device: Device, minor: Option<&mut u32>) -> u32 {
    on(device, |_, gpu| put(minor, gpu as u32))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUUID(device: Device, buffer: *mut u8, size: u32) -> u32 {
    on(device, |_, gpu| put_text(&gpu_uuid(gpu), buffer, size))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetName(device: Device, buffer: *mut u8, size: u32) -> u32 {
    on(device, |_, _| put_text(GPU_NAME, buffer, size))
}

fn memory(shared: &mut Shared, gpu: usize, version: u32) -> Memory {
    let usable = shared.usable_memory;
    let mut machine = shared.lock();
    machine.reap_all();
    let used = machine.memory_used(gpu);
    Memory {
        version,
        total: GPU_MEMORY,
        reserved: GPU_MEMORY - usable,
        free: usable.saturating_sub(used),
        used,
    }
}

/// The total, what is free, and what is used or reserved.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: Device, out: Option<&mut [u64; 3]>) -> u32 {
    on(device, |shared, gpu| {
        let Memory { total, free, .. } = memory(shared, gpu, 1);
        put(out, [total, free, total - free])
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: Device, out: Option<&mut Memory>) -> u32 {
    on(device, |shared, gpu| {
        let out = out.ok_or(INVALID_ARGUMENT)?;
        *out = memory(shared, gpu, out.version);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: Option<&mut usize>) -> u32 {
    call(|_| put(set, 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_set: usize) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(device: Device, kinds: u64, _set: usize) -> u32 {
    on(device, |_, _| if kinds == CRITICAL_XID { Ok(()) } else { Err(NOT_SUPPORTED) })
}

/// It never waits.
#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(_set: usize, event: Option<&mut Event>, _millis: u32) -> u32 {
    call(|shared| {
        let text = shared.switch("xid").unwrap_or_default();
        match Vec::from_iter(text.split_whitespace().flat_map(str::parse::<u64>))[..] {
            [gpu, xid] if shared.clear("xid") => put(
                event,
                Event {
                    device: gpu as usize + 1,
                    kind: CRITICAL_XID,
                    xid,
                    instances: [u32::MAX; 2],
                },
            ),
            _ => Err(TIMEOUT),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(
    device: Device,
    current: Option<&mut u32>,
    pending: Option<&mut u32>,
) -> u32 {
    on(device, |shared, _| {
        let mode = shared.switch("mig").is_some().into();
        put(current, mode).and(put(pending, mode))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Device,
    count: Option<&mut u32>,
    list: *mut ProcessInfo,
) -> u32 {
    on(device, |shared, gpu| {
        let machine = shared.lock();
        let info = |(pid, client): (u32, &Client)| ProcessInfo {
            pid,
            memory: client.memory,
            instances: [u32::MAX; 2],
        };
        put_list(live(&machine, gpu).map(info).collect(), list, count)
    })
}

/// Averages the whole periods that ended after `since`, in microseconds of the calendar's clock. Like the real
/// one, it leaves idle processes out, and finds nothing if all are idle.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetProcessUtilization(
    device: Device,
    list: *mut Sample,
    count: Option<&mut u32>,
    since: u64,
) -> u32 {
    on(device, |shared, gpu| {
        let adds_junk = shared.switch("junk").is_some();
        let machine = without_mig(shared)?;
        let boot = shared::clock(libc::CLOCK_REALTIME).saturating_sub(shared::now());
        let end = machine.now / PERIOD;
        // The margin covers the jitter in `boot`, for a caller who passes our last timestamp back.
        let first =
            (since.saturating_mul(1000).saturating_sub(boot) / 1000 + 5000) / (PERIOD / 1000);
        let periods = first.max(end.saturating_sub(PERIODS as u64 - 1))..end;
        let sample = |(pid, client)| Sample {
            pid,
            timestamp: (boot + end * PERIOD) / 1000,
            percent: [percent([client].into_iter(), &periods), 0, 0, 0],
        };
        let mut samples: Vec<_> =
            live(&machine, gpu).map(sample).filter(|sample| sample.percent[0] > 0).collect();
        if adds_junk {
            let (pid, now) =
                (live(&machine, gpu).next().map_or(1, |(pid, _)| pid), (boot + machine.now) / 1000);
            let junk = [
                (pid, now << 4, 90),
                (pid, 1, 90),
                (pid, now, 4000),
                (0, now, 90),
                (u32::MAX / 3, now, 90),
            ];
            samples.extend(junk.map(|(pid, timestamp, cores)| Sample {
                pid,
                timestamp,
                percent: [cores, 0, 0, 0],
            }));
        }
        if samples.is_empty() { Err(NOT_FOUND) } else { put_list(samples, list, count) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(device: Device, rates: Option<&mut [u32; 2]>) -> u32 {
    on(device, |shared, gpu| {
        let machine = without_mig(shared)?;
        let clients =
            machine.known().map(|(_, client)| client).filter(|client| client.gpu as usize == gpu);
        let end = machine.now / PERIOD;
        put(rates, [percent(clients, &(end.saturating_sub(1)..end)), 0])
    })
}

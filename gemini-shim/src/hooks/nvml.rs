//! NVML's account of a GPU's memory, which in a pod with a cap is the cap and what the pod holds.
//!
//! Programs ask NVML so as not to start CUDA before they fork. So nothing here attaches the process to its pod.

use std::ffi::CStr;

use ration_shim_protocol::{NVML_THREAD, Uuid};

use super::Pointer;
use crate::driver::{self, Handle, SUCCESS, Status};
use crate::ledger::Budget;
use crate::{gpu, lock, pod};

/// `nvmlMemory_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

/// `nvmlMemory_v2_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

fn is_agent() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: the buffer is as long as a thread's name can be.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).is_ok_and(|name| name.to_bytes() == NVML_THREAD.as_bytes())
}

fn budget(uuid: Uuid) -> Option<Budget> {
    if let Some(gpu) = gpu::all().find(|gpu| gpu.uuid == uuid) {
        return lock(&gpu.ledger).budget(u64::MAX);
    }
    let link = pod::glimpse()?;
    let cap = link.control().terms(uuid)?.memory_cap()?;
    Some(Budget { cap, held: link.usage().find(uuid).map_or(0, |account| account.memory()) })
}

/// What to say in place of a successful call's `total` and `free`, if anything.
fn capped(status: Status, device: Handle, total: u64, free: u64) -> Option<Memory> {
    let mut text = [0u8; 96];
    if status != SUCCESS || is_agent() || driver::nvml_uuid(device, &mut text, 96) != SUCCESS {
        return None;
    }
    let budget = budget(Uuid::parse(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?)?)?;
    let (free, total) = budget.cut(free, total);
    Some(Memory { total, free, used: budget.held.min(total) })
}

hooks! {
    fn nvmlDeviceGetMemoryInfo(device: Handle, memory: Pointer<Memory>) as real {
        let status = real(device, memory);
        if let Some(own) = memory.read().and_then(|all| capped(status, device, all.total, all.free)) {
            memory.write(own);
        }
        status
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: Pointer<MemoryV2>) as real {
        let status = real(device, memory);
        if let Some(all) = memory.read()
            && let Some(Memory { total, free, used }) = capped(status, device, all.total, all.free)
        {
            memory.write(MemoryV2 { total, reserved: 0, free, used, ..all });
        }
        status
    }
}

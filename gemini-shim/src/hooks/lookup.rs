//! Hands out wrappers to programs that find the driver's functions through `dlsym` or `cuGetProcAddress`.
//!
//! A result is swapped only if it is the very address of an export that we wrap. Names do not tell: one name
//! gives different signatures in different CUDA versions.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::driver::{self, Dlsym, Handle, SUCCESS, Status, real_dlsym};

static UNHOOKED: AtomicU64 = AtomicU64::new(0);

pub fn unhooked() -> u64 {
    UNHOOKED.load(Relaxed)
}

include!("dlsym.rs");

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the caller of `dlsym` passes a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    if !(name.to_bytes().starts_with(b"cu") || driver::is_nvml(name))
        || super::all().all(|hook| hook.real.name != name)
    {
        real_dlsym()
    } else if handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        in_library
    } else if driver::library(name).is_none() {
        past_the_shim
    } else {
        real_dlsym()
    }
}

unsafe extern "C" fn in_library(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the arguments of `dlsym`.
    let (found, name) = unsafe { (real_dlsym()(handle, name), CStr::from_ptr(name)) };
    wrapper_for(name, found as usize).map_or(found, |wrapper| wrapper as *mut c_void)
}

/// With no driver loaded, our exports must not make it look as if there were one.
unsafe extern "C" fn past_the_shim(_: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the name is that passed to `dlsym`. `black_box` prevents a tail call, so that we are the caller.
    std::hint::black_box(unsafe { real_dlsym()(libc::RTLD_NEXT, name) })
}

fn wrapper_for(name: &CStr, address: usize) -> Option<usize> {
    // A failed lookup's `dlerror` must survive, so it is followed by no other.
    if address == 0 {
        return None;
    }
    let mut its_own =
        super::all().filter(|hook| driver::is_nvml(hook.real.name) == driver::is_nvml(name));
    its_own.find(|hook| hook.real.address() == Some(address)).map(|hook| (hook.wrapper)())
}

/// Swaps the result of a successful `cuGetProcAddress`.
fn substitute(name: &CStr, found: &mut usize) {
    if let Some(wrapper) = wrapper_for(name, *found) {
        *found = wrapper;
    } else if *found != 0
        && super::all().any(|hook| hook.real.name == name)
        && UNHOOKED.fetch_add(1, Relaxed) == 0
    {
        crate::warn(format_args!(
            "the driver has a form of {name:?} that this shim does not know, and cannot limit"
        ));
    }
}

fn substituted(status: Status, name: *const c_char, found: *mut usize) -> Status {
    if status == SUCCESS && !name.is_null() && !found.is_null() {
        // SAFETY: the driver has just read the one and written the other.
        unsafe { substitute(CStr::from_ptr(name), &mut *found) };
    }
    status
}

hooks! {
    fn cuGetProcAddress(name: *const c_char, found: *mut usize, version: i32, flags: u64) as real {
        substituted(real(name, found, version, flags), name, found)
    }

    fn cuGetProcAddress_v2(name: *const c_char, found: *mut usize, version: i32, flags: u64, why: Handle) as real {
        substituted(real(name, found, version, flags, why), name, found)
    }
}

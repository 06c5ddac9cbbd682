//! `dlsym`, which is the shim's for a function that the shim wraps, and otherwise what it would be without us.

use core::ffi::{c_char, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;

use crate::exports::NAMES;
use crate::loader::{self, Dlsym, RTLD_DEFAULT, RTLD_NEXT, as_dlsym, cached};

include!("../../src/hooks/dlsym.rs");

/// # Safety
/// `name` is a C string.
unsafe fn is_wrapped(name: *const c_char) -> bool {
    // SAFETY: a name that is shorter differs at its zero, which ends the comparison.
    let has = |(at, byte): (usize, &u8)| unsafe { name.cast::<u8>().add(at).read() == *byte };
    NAMES.iter().any(|own| own.to_bytes_with_nul().iter().enumerate().all(has))
}

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // Another preloaded library may have one.
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: the caller of `dlsym` passes a C string, and both addresses are found by that name.
    unsafe {
        let next = as_dlsym(cached(&NEXT, || loader::find(RTLD_NEXT, c"dlsym".as_ptr())));
        let next = next.unwrap_or(past_the_entry);
        if name.is_null() || !loader::is_there() || !is_wrapped(name) {
            next
        } else {
            let is_global = [RTLD_DEFAULT, RTLD_NEXT, loader::program()].contains(&handle);
            match (loader::has_library_of(name), is_global) {
                (false, true) => past_the_entry,
                (true, false) => as_dlsym(loader::in_shim(c"dlsym")).unwrap_or(next),
                _ => next,
            }
        }
    }
}

/// With no driver loaded, our exports must not make it look as if there were one.
unsafe extern "C" fn past_the_entry(_: *mut c_void, name: *const c_char) -> *mut c_void {
    loader::find(RTLD_NEXT, name)
}

//! The dynamic loader's own functions, and loading the shim with them.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Acquire, Ordering::Release};

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

pub const RTLD_DEFAULT: *mut c_void = null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
/// From this library's directory.
const SHIM: &CStr = c"../libgemini_shim.so";

// Before glibc 2.34 these are in a library that a program may lack, and a slim image may not have it at all.
core::arch::global_asm!(".weak dlvsym, dlopen, dlclose, dladdr, dlerror");

unsafe extern "C" {
    fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlclose(handle: *mut c_void) -> c_int;
    /// The first of the four words that it fills in is the file's path.
    fn dladdr(address: *const c_void, found: &mut [*const c_char; 4]) -> c_int;
    fn dlerror() -> *const c_char;
    fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
    #[cfg(panic = "abort")]
    pub safe fn abort() -> !;
}

/// Whether the loader's functions are there. They are in any program that started with a use for `dlsym` or CUDA.
pub fn is_there() -> bool {
    core::hint::black_box(dlvsym as *const () as usize) != 0
}

/// What `find` gives, which is asked until it gives something. There is no lock: finding waits for the
/// loader's, whose holder may be calling us.
pub fn cached(cache: &AtomicPtr<c_void>, find: impl FnOnce() -> *mut c_void) -> *mut c_void {
    if cache.load(Acquire).is_null() {
        cache.store(find(), Release);
    }
    cache.load(Acquire)
}

/// # Safety
/// The address is null or that of a `dlsym`.
pub unsafe fn as_dlsym(address: *mut c_void) -> Option<Dlsym> {
    // SAFETY: the caller's promise.
    unsafe { core::mem::transmute::<*mut c_void, Option<Dlsym>>(address) }
}

/// Looks a name up with glibc's own `dlsym`, as this library.
pub fn find(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    static GLIBC: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if !is_there() {
        return null_mut();
    }
    let version = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    // SAFETY: the names are C strings, and the handles are the loader's.
    let found = unsafe {
        let glibc = cached(&GLIBC, || dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()));
        as_dlsym(glibc).map_or(null_mut(), |dlsym| dlsym(handle, name))
    };
    // A tail call would make our caller the one who asks.
    core::hint::black_box(found)
}

/// The handle for the program and all that it is linked against.
pub fn program() -> *mut c_void {
    // SAFETY: a null path loads nothing.
    unsafe { dlopen(core::ptr::null(), RTLD_LAZY) }
}

/// Whether the program has loaded the driver, or for a function of NVML's, NVML.
///
/// # Safety
/// `name` is a C string.
pub unsafe fn has_library_of(name: *const c_char) -> bool {
    if !is_there() {
        return false;
    }
    // SAFETY: the names are C strings, and `RTLD_NOLOAD` runs no code.
    unsafe {
        let file =
            if name.cast::<u8>().read() == b'n' { c"libnvidia-ml.so.1" } else { c"libcuda.so.1" };
        let library = dlopen(file.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        !library.is_null() && dlclose(library) == 0
    }
}

/// One of the shim's exports, or null if there is no shim.
pub fn in_shim(name: &CStr) -> *mut c_void {
    static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    const MISSING: *mut c_void = RTLD_NEXT;
    let load = || {
        let library = open_shim();
        if library.is_null() {
            let format = c"gemini-shim: this process's GPU use is not limited: %s\n";
            // SAFETY: the format takes one C string, or null.
            unsafe { dprintf(2, format.as_ptr(), dlerror()) };
            return MISSING;
        }
        library
    };
    match cached(&LIBRARY, load) {
        MISSING => null_mut(),
        library => find(library, name.as_ptr()),
    }
}

/// `$ORIGIN` would not do: a sanitizer's `dlopen` is the one that glibc takes for the caller.
fn open_shim() -> *mut c_void {
    let (mut found, mut path) = ([c"".as_ptr(); 4], [0u8; 4096]);
    // SAFETY: the loader's name for a library is a C string, and lasts as long as that.
    let own = unsafe {
        dladdr(open_shim as *const c_void, &mut found);
        CStr::from_ptr(found[0]).to_bytes()
    };
    let dir = own.iter().take(own.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1));
    let room = path.iter_mut().take(4095);
    room.zip(dir.chain(SHIM.to_bytes())).for_each(|(place, byte)| *place = *byte);
    // SAFETY: the path's last byte is still zero.
    unsafe { dlopen(path.as_ptr().cast(), RTLD_LAZY) }
}

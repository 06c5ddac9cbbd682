//! The exported driver API.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

pub use memory::Memory;

use crate::process::{Handle, Outcome};

pub mod status {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const NOT_INITIALIZED: i32 = 3;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_DEVICE: i32 = 101;
    pub const INVALID_CONTEXT: i32 = 201;
    pub const INVALID_HANDLE: i32 = 400;
    pub const ILLEGAL_STATE: i32 = 401;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const NOT_SUPPORTED: i32 = 801;
    pub const CAPTURE_UNSUPPORTED: i32 = 900;
    pub const CAPTURE_INVALIDATED: i32 = 901;
    pub const CAPTURE_IMPLICIT: i32 = 906;
    pub const CAPTURED_EVENT: i32 = 907;
}
use status::*;

const VERSION: i32 = 13050;

/// One form of a function: its export, and the CUDA version that introduced it.
pub struct Export {
    name: &'static str,
    since: i32,
    address: fn() -> usize,
}

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// Defines exports, and lists them in `EXPORTS`. Names joined by `|` share a body, and `@` gives each one's
/// version. A name after the arguments is bound to a function that turns stream zero into the form's default.
macro_rules! exports {
    ($(fn $($name:ident @ $since:literal)|+ ($($arguments:tt)*) $(, $default:ident)? $body:block)*) => {
        $(exports!(@each [$($name)+] ($($arguments)*) [$($default)?] $body);)*

        pub static EXPORTS: &[crate::api::Export] = &[$($(
            crate::api::Export { name: stringify!($name), since: $since, address: || $name as *const () as usize },
        )+)*];
    };
    (@each [$($name:ident)+] $arguments:tt $default:tt $body:block) => {
        $(exports!(@one $name $arguments $default $body);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) [$($default:ident)?] $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            // Keeps the compiler from folding exports together: a real driver gives each its own address.
            std::hint::black_box(stringify!($name).as_ptr());
            crate::api::CALLS.set(crate::api::CALLS.get() + 1);
            $(let $default = |stream| if stream == 0 && crate::api::is_per_thread(stringify!($name)) { 2 } else { stream };)?
            #[allow(clippy::redundant_closure_call, reason = "lets the body use `?`")]
            let outcome: crate::process::Outcome = (|| $body)();
            outcome.err().unwrap_or(0)
        }
    };
}

mod absent;
mod context;
mod copy;
mod host;
mod launch;
mod memory;
mod stream;

type Out<'a, T> = Option<&'a mut T>;

fn put<T>(out: Out<'_, T>, value: T) -> Outcome {
    *out.ok_or(INVALID_VALUE)? = value;
    Ok(())
}

fn is_per_thread(name: &str) -> bool {
    name.ends_with("_ptsz") || name.ends_with("_ptds")
}

/// The newest form of a function that a version of CUDA knows, or why there is none.
fn find(name: *const c_char, version: i32, flags: u64) -> Result<usize, i32> {
    // SAFETY: the C caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let all = [
        EXPORTS,
        absent::EXPORTS,
        context::EXPORTS,
        copy::EXPORTS,
        host::EXPORTS,
        launch::EXPORTS,
        memory::EXPORTS,
        stream::EXPORTS,
    ]
    .into_iter()
    .flatten();
    let forms = all.filter(|export| export.name.split('_').next().map(str::as_bytes) == Some(name));
    forms.clone().next().ok_or(1)?;
    let per_thread = |export: &Export| is_per_thread(export.name);
    let known =
        forms.filter(|export| export.since <= version && (flags == 2 || !per_thread(export)));
    known
        .max_by_key(|export| (per_thread(export), export.since))
        .map(|export| (export.address)())
        .ok_or(2)
}

exports! {
    fn cuGetProcAddress@11030(name: *const c_char, found: Out<'_, usize>, version: i32, flags: u64) {
        if version > VERSION {
            return Err(INVALID_VALUE);
        }
        let address = find(name, version, flags);
        put(found, address.unwrap_or(0)).and(address.map(drop).map_err(|_| NOT_FOUND))
    }

    fn cuGetProcAddress_v2@12000(name: *const c_char, found: Out<'_, usize>, version: i32, flags: u64, why: Out<'_, i32>) {
        if version > VERSION {
            return Err(INVALID_VALUE);
        }
        let address = find(name, version, flags);
        let _ = put(why, address.err().unwrap_or(0));
        put(found, address.unwrap_or(0))
    }

    fn cuInit@2000(_flags: u32) {
        crate::process::init()
    }

    fn cuDriverGetVersion@2020(version: Out<'_, i32>) {
        put(version, VERSION)
    }

    fn cuGetErrorName@6000 | cuGetErrorString@6000 (_status: i32, text: Out<'_, *const c_char>) {
        put(text, c"error from the simulated driver".as_ptr())
    }

    // The runtime library cannot start without these undocumented tables.
    fn cuGetExportTable@3000(_table: Handle, _id: Handle) {
        Err(NOT_SUPPORTED)
    }
}

/// Not in a real driver: how many calls this thread has made.
#[unsafe(no_mangle)]
extern "C" fn fakeCudaCalls() -> u64 {
    CALLS.get()
}

/// Not in a real driver: the nanoseconds for which a device has run this process's work.
#[unsafe(no_mangle)]
extern "C" fn fakeCudaTrueTime(ordinal: i32) -> u64 {
    let time = crate::process::with(|driver| {
        let slot = driver.objects.slots[driver.device(ordinal)?].ok_or(INVALID_CONTEXT)?;
        Ok(driver.shared.lock().clients[slot].true_time)
    });
    time.unwrap_or(0)
}

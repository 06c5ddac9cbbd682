//! The real driver: finding its functions, and the calls that the shim makes for itself.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ration_shim_protocol::Uuid;

/// A `CUresult`.
pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_INITIALIZED: Status = 3;
pub const NOT_READY: Status = 600;
pub const NOT_PERMITTED: Status = 800;

/// Any of the driver's opaque pointers, or a pointer that the shim only passes on.
pub type Handle = usize;
/// A device's ordinal.
pub type Device = i32;

/// What stream zero means to a function, and to its `_ptsz` form.
pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

/// The stream that a function with this `default` will use.
pub fn stream_or(stream: Handle, default: Handle) -> Handle {
    if stream == 0 { default } else { stream }
}

/// One of the driver's exports.
///
/// It is resolved with no lock: a lookup waits for the loader's lock, whose holder may be calling us.
pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicUsize,
}

impl Symbol {
    const MISSING: usize = 1;

    /// `name` ends in a zero byte.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        let address = self.address.load(Relaxed);
        let address = if address == 0 { self.resolve() } else { address };
        (address > Self::MISSING).then_some(address)
    }

    #[cold]
    fn resolve(&self) -> usize {
        let Some(library) = library(self.name) else { return 0 };
        // SAFETY: the handle is never closed, and the name is a C string.
        let address = unsafe { real_dlsym()(library, self.name.as_ptr()) } as usize;
        if address == 0 {
            // SAFETY: no preconditions. This keeps our failure from the program's next `dlerror`.
            unsafe { libc::dlerror() };
        }
        self.address.store(address.max(Self::MISSING), Relaxed);
        address
    }
}

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

pub fn real_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    const FIRST_VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    extern "C" fn nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        std::ptr::null_mut()
    }
    if ADDRESS.load(Relaxed) == 0 {
        // SAFETY: both names are C strings.
        let address =
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) };
        ADDRESS.store(address as usize, Relaxed);
    }
    // SAFETY: the address is null or that of `dlsym`.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(ADDRESS.load(Relaxed)) }.unwrap_or(nothing)
}

/// Whether a function is NVML's, and not the driver's.
pub fn is_nvml(name: &CStr) -> bool {
    name.to_bytes().starts_with(b"nvml")
}

/// The library that a function belongs to, if the program has loaded it. Our reference keeps it loaded.
pub fn library(name: &CStr) -> Option<*mut c_void> {
    static LIBRARIES: [(&CStr, AtomicUsize); 2] =
        [(c"libcuda.so.1", AtomicUsize::new(0)), (c"libnvidia-ml.so.1", AtomicUsize::new(0))];
    let (file, known) = &LIBRARIES[usize::from(is_nvml(name))];
    if known.load(Relaxed) == 0 {
        // SAFETY: the name is a C string, and `RTLD_NOLOAD` runs no code.
        let library = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        known.fetch_max(library as usize, Relaxed);
    }
    Some(known.load(Relaxed) as *mut c_void).filter(|library| !library.is_null())
}

/// Declares calls to the driver. They count as safe because every handle comes from the driver itself, or from
/// a program that is about to pass it to the driver anyway.
macro_rules! calls {
    ($(fn $name:ident = $export:ident($($arg:ident: $type:ty),*);)*) => {$(
        #[inline]
        pub fn $name($($arg: $type),*) -> Status {
            static SYMBOL: Symbol = Symbol::new(concat!(stringify!($export), "\0"));
            let Some(address) = SYMBOL.address() else { return NOT_INITIALIZED };
            // SAFETY: the signature is that of `cuda.h`.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(address)($($arg),*) }
        }
    )*};
}

calls! {
    fn device_count = cuDeviceGetCount(count: &mut i32);
    fn instance_uuid = cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: Device);
    fn device_uuid = cuDeviceGetUuid(uuid: &mut [u8; 16], device: Device);
    fn get_context = cuCtxGetCurrent(context: &mut Handle);
    fn get_device = cuCtxGetDevice(device: &mut Device);
    fn push_context = cuCtxPushCurrent_v2(context: Handle);
    fn pop_context = cuCtxPopCurrent_v2(context: &mut Handle);
    fn context_of_green = cuCtxFromGreenCtx(context: &mut Handle, green: Handle);
    fn primary_state = cuDevicePrimaryCtxGetState(device: Device, flags: &mut u32, active: &mut i32);
    fn set_primary_flags = cuDevicePrimaryCtxSetFlags_v2(device: Device, flags: u32);
    fn stream_context = cuStreamGetCtx(stream: Handle, context: &mut Handle);
    fn capture_status = cuStreamIsCapturing(stream: Handle, status: &mut i32);
    fn exchange_capture_mode = cuThreadExchangeStreamCaptureMode(mode: &mut i32);
    fn create_event = cuEventCreate(event: &mut Handle, flags: u32);
    fn record_event = cuEventRecord(event: Handle, stream: Handle);
    fn query_event = cuEventQuery(event: Handle);
    fn elapsed_millis = cuEventElapsedTime(millis: &mut f32, from: Handle, to: Handle);
    fn current_pool = cuDeviceGetMemPool(pool: &mut Handle, device: Device);
    fn default_pool = cuDeviceGetDefaultMemPool(pool: &mut Handle, device: Device);
    fn pool_attribute = cuMemPoolGetAttribute(pool: Handle, attribute: i32, bytes: &mut u64);
    fn trim_pool = cuMemPoolTrimTo(pool: Handle, keep: usize);
    fn free_async = cuMemFreeAsync(pointer: u64, stream: Handle);
    fn graph_memory = cuDeviceGetGraphMemAttribute(device: Device, attribute: i32, bytes: &mut u64);
    fn pointer_attribute = cuPointerGetAttribute(value: &mut u32, attribute: i32, pointer: u64);
    fn nvml_uuid = nvmlDeviceGetUUID(device: Handle, text: &mut [u8; 96], room: u32);
}

/// Runs a call that has one result.
#[inline]
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == SUCCESS).then_some(value)
}

/// A MIG instance has a UUID of its own, since it runs alongside the others on its GPU.
pub fn uuid(device: Device) -> Option<Uuid> {
    get(|uuid| instance_uuid(uuid, device))
        .or_else(|| get(|uuid| device_uuid(uuid, device)))
        .map(Uuid::from_bytes)
}

#[inline]
pub fn current_context() -> Option<Handle> {
    get(get_context).filter(|&context| context != 0)
}

/// Whether work on a stream goes to the GPU. If not, it goes into a graph, or is about to fail.
#[inline]
pub fn is_live(stream: Handle) -> bool {
    get(|status| capture_status(stream, status)) == Some(0)
}

/// Runs `action` with `context` current.
pub fn in_context<T>(context: Handle, action: impl FnOnce() -> T) -> T {
    let pushed = current_context() != Some(context) && push_context(context) == SUCCESS;
    let result = action();
    if pushed {
        pop_context(&mut 0);
    }
    result
}

/// Runs `action` exempt from other threads' stream captures, which its calls could otherwise invalidate.
pub fn relaxed<T>(action: impl FnOnce() -> T) -> T {
    const RELAXED: i32 = 2;
    let mut mode = RELAXED;
    let exchanged = exchange_capture_mode(&mut mode) == SUCCESS;
    let result = action();
    if exchanged {
        exchange_capture_mode(&mut mode);
    }
    result
}

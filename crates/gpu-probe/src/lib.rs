//! A thin binding to `libcuda.so.1`, for the probe and for clients of the test driver.

#![allow(unsafe_code, reason = "calls a C library")]

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;
use std::time::Duration;

/// One of the driver's opaque pointers.
pub type Handle = usize;
/// A failed call, in words.
pub type Outcome<T = ()> = Result<T, String>;

/// Finds one of the exports of the driver or of NVML with `dlsym`.
pub fn export(name: &str) -> Outcome<usize> {
    static LIBRARIES: [OnceLock<usize>; 2] = [const { OnceLock::new() }; 2];
    let which = usize::from(name.starts_with("nvml"));
    let file = [c"libcuda.so.1", c"libnvidia-ml.so.1"][which];
    // SAFETY: the name is a C string.
    let library = *LIBRARIES[which]
        .get_or_init(|| unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) } as usize);
    let file = file.to_string_lossy();
    if library == 0 {
        return Err(format!("cannot load {file}"));
    }
    let symbol = CString::new(name).map_err(|error| error.to_string())?;
    // SAFETY: the handle is never closed.
    let address = unsafe { libc::dlsym(library as *mut c_void, symbol.as_ptr()) } as usize;
    if address == 0 { Err(format!("{file} has no {name}")) } else { Ok(address) }
}

/// Calls the function at an address, and gives its status. The arguments must have the types of `cuda.h`.
#[macro_export]
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($address:expr $(, $argument:expr)* $(,)?) => {{
        let address: usize = $address;
        #[allow(clippy::macro_metavars_in_unsafe, clippy::missing_transmute_annotations)]
        // SAFETY: the macro's contract.
        let status = unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn($($crate::call!(@type $argument)),*) -> i32>(address)($($argument),*)
        };
        status
    }};
}

/// Calls an export by name, and returns from the caller if it fails.
#[macro_export]
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::check(stringify!($name), $crate::call!($crate::export(stringify!($name))? $(, $argument)*))?
    };
}

/// Turns a status into an outcome.
pub fn check(name: &str, status: i32) -> Outcome {
    if status == 0 { Ok(()) } else { Err(format!("{name} failed with CUDA error {status}")) }
}

/// Finds a function as the CUDA 12 runtime does.
pub fn lookup(name: &CStr, per_thread: bool) -> Outcome<usize> {
    let mut address = 0usize;
    cu!(cuGetProcAddress_v2(
        name.as_ptr(),
        &raw mut address,
        12000,
        2 * u64::from(per_thread),
        0usize
    ));
    if address == 0 { Err(format!("the driver has no {name:?}")) } else { Ok(address) }
}

/// Makes a device's primary context current.
pub fn open(device: i32) -> Outcome {
    let mut context: Handle = 0;
    cu!(cuInit(0));
    cu!(cuDevicePrimaryCtxRetain(&raw mut context, device));
    cu!(cuCtxSetCurrent(context));
    Ok(())
}

/// Makes threads sleep, not spin, while they wait for a device. Call it before [`open`].
pub fn sleep_on_sync(device: i32) -> Outcome {
    const BLOCKING_SYNC: u32 = 4;
    cu!(cuInit(0));
    cu!(cuDevicePrimaryCtxSetFlags_v2(device, BLOCKING_SYNC));
    Ok(())
}

/// Waits for the current context's work.
pub fn synchronize() -> Outcome {
    cu!(cuCtxSynchronize());
    Ok(())
}

/// Makes a stream that does not synchronise with the legacy one.
pub fn stream() -> Outcome<Handle> {
    let mut stream: Handle = 0;
    cu!(cuStreamCreate(&raw mut stream, 1));
    Ok(stream)
}

/// The free and total memory of the current context's device.
pub fn memory_info() -> Outcome<(u64, u64)> {
    let (mut free, mut total) = (0u64, 0u64);
    cu!(cuMemGetInfo_v2(&raw mut free, &raw mut total));
    Ok((free, total))
}

/// A device's UUID, as NVML prints it.
pub fn uuid(device: i32) -> Outcome<String> {
    let mut bytes = [0u8; 16];
    cu!(cuDeviceGetUuid(&raw mut bytes, device));
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok(format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")))
}

/// The free and total memory of a GPU by each of NVML's two calls, which need no CUDA.
pub fn nvml_memory(uuid: &str) -> Outcome<[(u64, u64); 2]> {
    let uuid = CString::new(uuid).map_err(|error| error.to_string())?;
    let (mut device, mut first, mut second) =
        (0 as Handle, [0u64; 3], [2 << 24 | 40u64, 0, 0, 0, 0]);
    cu!(nvmlInit_v2());
    cu!(nvmlDeviceGetHandleByUUID(uuid.as_ptr(), &raw mut device));
    cu!(nvmlDeviceGetMemoryInfo(device, &raw mut first));
    cu!(nvmlDeviceGetMemoryInfo_v2(device, &raw mut second));
    Ok([(first[1], first[0]), (second[3], second[1])])
}

/// Makes an event that can be timed.
pub fn event() -> Outcome<Handle> {
    let mut event: Handle = 0;
    cu!(cuEventCreate(&raw mut event, 0));
    Ok(event)
}

/// How long a device has run this process's work. Only the test driver can say.
pub fn true_time(device: i32) -> Outcome<Duration> {
    // SAFETY: that is the test driver's signature.
    let read = unsafe {
        std::mem::transmute::<usize, extern "C" fn(i32) -> u64>(export("fakeCudaTrueTime")?)
    };
    Ok(Duration::from_nanos(read(device)))
}

/// How many calls this thread has made to the driver. Only the test driver can say.
pub fn driver_calls() -> Outcome<u64> {
    // SAFETY: that is the test driver's signature.
    Ok(unsafe { std::mem::transmute::<usize, extern "C" fn() -> u64>(export("fakeCudaCalls")?) }())
}

/// The CPU time of a clock such as `CLOCK_THREAD_CPUTIME_ID`.
pub fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::from_secs(time.tv_sec.cast_unsigned())
        + Duration::from_nanos(time.tv_nsec.cast_unsigned())
}

/// One of the kernels in `kernels.ptx`. The test driver has one of any name.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The driver's handle.
    pub function: Handle,
    /// The address of `cuLaunchKernel`.
    pub entry: usize,
    /// The size of its grid. Each block has one thread.
    pub blocks: u32,
}

impl Kernel {
    /// Loads a function.
    pub fn load(name: &CStr) -> Outcome<Self> {
        let (mut module, mut function): (Handle, Handle) = (0, 0);
        cu!(cuModuleLoadData(&raw mut module, concat!(include_str!("kernels.ptx"), "\0").as_ptr()));
        cu!(cuModuleGetFunction(&raw mut function, module, name.as_ptr()));
        Ok(Self { function, entry: lookup(c"cuLaunchKernel", false)?, blocks: 1 })
    }

    /// Launches it. The first parameter is its length in nanoseconds.
    pub fn launch<const N: usize>(self, stream: Handle, parameters: [u64; N]) -> Outcome {
        let pointers = parameters.each_ref();
        check(
            "cuLaunchKernel",
            call!(
                self.entry,
                self.function,
                self.blocks,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                pointers.as_ptr(),
                0usize
            ),
        )
    }

    /// Captures `count` launches on a stream, and returns the executable graph.
    pub fn capture(self, stream: Handle, count: u32, nanos: u64) -> Outcome<Handle> {
        let (mut graph, mut executable): (Handle, Handle) = (0, 0);
        cu!(cuStreamBeginCapture_v2(stream, 0));
        (0..count).try_for_each(|_| self.launch(stream, [nanos]))?;
        cu!(cuStreamEndCapture(stream, &raw mut graph));
        cu!(cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64));
        Ok(executable)
    }
}

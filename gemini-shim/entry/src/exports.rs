//! The functions that the shim wraps, for programs that are linked against the driver or NVML.

use core::ffi::{CStr, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;

use crate::loader::{self, RTLD_NEXT, cached};

const NOT_INITIALIZED: i32 = 3;

/// Any of them takes at most eleven integers or pointers. Words beyond its own are passed on, and never used.
type Word = usize;
type Function =
    unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i32;

const fn c_string(name: &str) -> &CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
    name
}

/// The shim's function of that name, or with no shim or no driver whichever the program would have had.
fn function(name: &CStr, cache: &AtomicPtr<c_void>) -> Option<Function> {
    // SAFETY: the name is a C string.
    let find = || match if unsafe { loader::has_library_of(name.as_ptr()) } {
        loader::in_shim(name)
    } else {
        null_mut()
    } {
        wrapper if wrapper.is_null() => loader::find(RTLD_NEXT, name.as_ptr()),
        wrapper => wrapper,
    };
    // SAFETY: the address is null or that of such a function.
    unsafe { core::mem::transmute::<*mut c_void, Option<Function>>(cached(cache, find)) }
}

macro_rules! exports {
    ($($name:ident)*) => {
        pub static NAMES: &[&CStr] = &[$(c_string(concat!(stringify!($name), "\0"))),*];

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word, j: Word, k: Word,
        ) -> i32 {
            static CACHE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let name = const { c_string(concat!(stringify!($name), "\0")) };
            let Some(function) = function(name, &CACHE) else { return NOT_INITIALIZED };
            // SAFETY: the program answers for the arguments. A tail call would write those words back.
            core::hint::black_box(unsafe { function(a, b, c, d, e, f, g, h, i, j, k) })
        })*
    };
}

// A test holds this list against the shim's exports.
exports! {
    cuArray3DCreate_v2 cuArrayCreate_v2 cuArrayDestroy cuCtxCreate cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4
    cuCtxDestroy cuCtxDestroy_v2 cuCtxDetach cuCtxSetFlags cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2
    cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxSetFlags
    cuDevicePrimaryCtxSetFlags_v2 cuDeviceTotalMem_v2 cuEventCreate cuEventElapsedTime cuEventElapsedTime_v2
    cuEventRecord cuEventRecordWithFlags cuEventRecordWithFlags_ptsz cuEventRecord_ptsz cuGetProcAddress
    cuGetProcAddress_v2 cuGraphAddMemAllocNode cuGraphAddNode cuGraphAddNode_v2 cuGraphAddNode_v3 cuGraphLaunch
    cuGraphLaunch_ptsz cuGreenCtxCreate cuGreenCtxDestroy cuInit cuLaunch cuLaunchCooperativeKernel
    cuLaunchCooperativeKernelMultiDevice cuLaunchCooperativeKernel_ptsz cuLaunchGrid cuLaunchGridAsync
    cuLaunchKernel cuLaunchKernelEx cuLaunchKernelEx_ptsz cuLaunchKernel_ptsz cuMemAllocAsync cuMemAllocAsync_ptsz
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz cuMemAllocManaged cuMemAllocPitch_v2 cuMemAlloc_v2
    cuMemCreate cuMemFreeAsync cuMemFreeAsync_ptsz cuMemFree_v2 cuMemGetInfo_v2 cuMemMap cuMemPoolCreate
    cuMemPoolDestroy cuMemRelease cuMemRetainAllocationHandle cuMemUnmap cuMemcpy cuMemcpy2DAsync_v2
    cuMemcpy2DAsync_v2_ptsz cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds cuMemcpy2D_v2 cuMemcpy2D_v2_ptds
    cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz cuMemcpy3D_v2 cuMemcpy3D_v2_ptds cuMemcpyAsync cuMemcpyAsync_ptsz
    cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds cuMemcpyDtoHAsync_v2
    cuMemcpyDtoHAsync_v2_ptsz cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz cuMemcpy_ptds cuMemsetD16Async
    cuMemsetD16Async_ptsz cuMemsetD16_v2 cuMemsetD16_v2_ptds cuMemsetD2D16Async cuMemsetD2D16Async_ptsz
    cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds cuMemsetD2D32Async cuMemsetD2D32Async_ptsz cuMemsetD2D32_v2
    cuMemsetD2D32_v2_ptds cuMemsetD2D8Async cuMemsetD2D8Async_ptsz cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds
    cuMemsetD32Async cuMemsetD32Async_ptsz cuMemsetD32_v2 cuMemsetD32_v2_ptds cuMemsetD8Async cuMemsetD8Async_ptsz
    cuMemsetD8_v2 cuMemsetD8_v2_ptds cuMipmappedArrayCreate cuMipmappedArrayDestroy cuStreamWaitEvent
    cuStreamWaitEvent_ptsz nvmlDeviceGetMemoryInfo nvmlDeviceGetMemoryInfo_v2
}

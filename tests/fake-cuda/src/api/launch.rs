//! Modules, kernels and graphs.

use std::ffi::{CStr, c_char};

use super::status::*;
use super::{Out, put};
use crate::instant;
use crate::machine::Op;
use crate::process::{self, CURRENT, Handle, Outcome, with};

/// Set in the handle of the function `barrier`.
const BARRIER: Handle = 0x10;
/// The same for `await_flag`.
const AWAIT_FLAG: Handle = 0x20;

type Parameters = *const *const u64;

/// `CUlaunchConfig`, as far as its stream.
#[repr(C)]
struct Config {
    sizes: [u32; 7],
    stream: Handle,
}

/// `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
struct DeviceLaunch {
    function: Handle,
    config: Config,
    parameters: Parameters,
}

fn launch(function: Handle, stream: Handle, parameters: Parameters) -> Outcome {
    if function == 0 {
        return Err(INVALID_HANDLE);
    }
    if parameters.is_null() {
        return process::submit(stream, &[Op::kernel(0)]);
    }
    // SAFETY: this driver's convention is that kernels have these parameters.
    let parameter = |n| unsafe { parameters.add(n).read().read_unaligned() };
    if instant::is_on() {
        instant::run(parameter(0));
        return Ok(());
    }
    if function & AWAIT_FLAG != 0 {
        return super::host::await_value(stream, Op::at_most(parameter(0)), parameter(1), 1);
    }
    let op = if function & BARRIER == 0 {
        Op::kernel(parameter(0))
    } else {
        Op::barrier(parameter(0), parameter(1), parameter(2))
    };
    process::submit(stream, &[op])
}

fn launch_as_set(function: Handle, stream: Handle) -> Outcome {
    let nanos = with(|driver| Ok(driver.objects.lengths.get(&function).copied().unwrap_or(0)))?;
    process::submit(stream, &[Op::kernel(nanos)])
}

fn new_handle(out: Out<'_, Handle>) -> Outcome {
    with(|driver| put(out, driver.objects.handle()))
}

exports! {
    fn cuModuleLoad@2000 | cuModuleLoadData@2000 | cuModuleLoadFatBinary@2000 | cuModuleLoadDataEx@2010
        | cuLibraryLoadData@12000 | cuLibraryGetModule@12000 (module: Out<'_, Handle>) {
        new_handle(module)
    }

    fn cuModuleUnload@2000 | cuLibraryUnload@12000 | cuFuncSetBlockShape@2000 | cuParamSetSize@2000
        | cuFuncSetAttribute@9000 () {
        Ok(())
    }

    fn cuModuleGetFunction@2000 | cuLibraryGetKernel@12000 (function: Out<'_, Handle>, _module: Handle, name: *const c_char) {
        // SAFETY: the C caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        with(|driver| {
            let fresh = driver.objects.handle() | match name {
                b"barrier" => BARRIER,
                b"await_flag" => AWAIT_FLAG,
                _ => 0,
            };
            put(function, *driver.objects.functions.entry(name.into()).or_insert(fresh))
        })
    }

    fn cuKernelGetFunction@12000(function: Out<'_, Handle>, kernel: Handle) {
        put(function, kernel)
    }

    fn cuFuncGetAttribute@2020 | cuKernelGetAttribute@12000 (value: Out<'_, i32>, attribute: i32) {
        const MAX_THREADS_PER_BLOCK: i32 = 0;
        put(value, if attribute == MAX_THREADS_PER_BLOCK { 1024 } else { 0 })
    }

    fn cuLaunchKernel@4000 | cuLaunchKernel_ptsz@7000 | cuLaunchCooperativeKernel@9000 | cuLaunchCooperativeKernel_ptsz@9000 (
        function: Handle, _gx: u32, _gy: u32, _gz: u32, _bx: u32, _by: u32, _bz: u32, _shared: u32, stream: Handle,
        parameters: Parameters,
    ), default {
        launch(function, default(stream), parameters)
    }

    fn cuLaunchKernelEx@11060 | cuLaunchKernelEx_ptsz@11060 (config: Option<&Config>, function: Handle, parameters: Parameters), default {
        launch(function, default(config.ok_or(INVALID_VALUE)?.stream), parameters)
    }

    fn cuLaunchCooperativeKernelMultiDevice@9000(list: *const DeviceLaunch, count: u32, _flags: u32) {
        // SAFETY: the C caller passes this many.
        let list = unsafe { std::slice::from_raw_parts(list, count as usize) };
        list.iter().try_for_each(|each| launch(each.function, each.config.stream, each.parameters))
    }

    fn cuParamSetv@2000(function: Handle, _offset: i32, nanos: Option<&u64>, _size: u32) {
        with(|driver| nanos.map(|&nanos| _ = driver.objects.lengths.insert(function, nanos)).ok_or(INVALID_VALUE))
    }

    fn cuLaunch@2000 | cuLaunchGrid@2000 (function: Handle) {
        launch_as_set(function, 0)
    }

    fn cuLaunchGridAsync@2000(function: Handle, _width: i32, _height: i32, stream: Handle) {
        launch_as_set(function, stream)
    }

    fn cuGraphInstantiate@10000 | cuGraphInstantiate_v2@11000 | cuGraphInstantiateWithFlags@11040 (
        executable: Out<'_, Handle>, graph: Handle,
    ) {
        with(|driver| {
            driver.context(CURRENT.get())?;
            let (ops, handle) = (driver.objects.graphs.get(&graph).ok_or(INVALID_VALUE)?.clone(), driver.objects.handle());
            driver.objects.graphs.insert(handle, ops);
            put(executable, handle)
        })
    }

    fn cuGraphDestroy@10000 | cuGraphExecDestroy@10000 (graph: Handle) {
        with(|driver| driver.objects.graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE))
    }

    fn cuGraphLaunch@10000 | cuGraphLaunch_ptsz@10000 (graph: Handle, stream: Handle), default {
        process::submit(default(stream), &with(|driver| driver.objects.graphs.get(&graph).cloned().ok_or(INVALID_VALUE))?)
    }
}

//! Every way to start work on the GPU's cores.

use super::Pointer;
use crate::driver::{Handle, LEGACY_STREAM, PER_THREAD_STREAM, Status, stream_or};
use crate::launch::{Launch, run};

/// The start of `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    dimensions: [u32; 6],
    shared_bytes: u32,
    stream: Handle,
}

/// `CUDA_LAUNCH_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DeviceLaunch {
    function: Handle,
    config: Config,
    parameters: Handle,
}

#[inline]
fn kernel(function: Handle, dimensions: [u32; 6], stream: Handle) -> Launch {
    let shape =
        dimensions.into_iter().fold(0u64, |shape, size| shape.rotate_left(11) ^ u64::from(size));
    Launch { work: function, shape, stream }
}

fn shapeless(work: Handle, stream: Handle) -> Launch {
    Launch { work, shape: 0, stream }
}

/// Puts one call through the gate of each device that it launches on.
fn on_each(list: Pointer<DeviceLaunch>, count: usize, call: &dyn Fn() -> Status) -> Status {
    match count.checked_sub(1).and_then(|last| list.at(last)) {
        Some(last) => run(
            kernel(
                last.function,
                last.config.dimensions,
                stream_or(last.config.stream, LEGACY_STREAM),
            ),
            || on_each(list, count - 1, call),
        ),
        None => call(),
    }
}

hooks! {
    fn cuLaunchKernel[default = LEGACY_STREAM] | cuLaunchKernel_ptsz[default = PER_THREAD_STREAM] (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: Handle, extra: Handle,
    ) as real {
        let launch = kernel(function, [gx, gy, gz, bx, by, bz], stream_or(stream, default));
        run(launch, || real(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra))
    }

    fn cuLaunchCooperativeKernel[default = LEGACY_STREAM]
        | cuLaunchCooperativeKernel_ptsz[default = PER_THREAD_STREAM] (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: Handle,
    ) as real {
        let launch = kernel(function, [gx, gy, gz, bx, by, bz], stream_or(stream, default));
        run(launch, || real(function, gx, gy, gz, bx, by, bz, shared, stream, parameters))
    }

    fn cuLaunchKernelEx[default = LEGACY_STREAM] | cuLaunchKernelEx_ptsz[default = PER_THREAD_STREAM] (
        config: Pointer<Config>, function: Handle, parameters: Handle, extra: Handle,
    ) as real {
        let call = || real(config, function, parameters, extra);
        let Some(Config { dimensions, stream, .. }) = config.read() else { return call() };
        run(kernel(function, dimensions, stream_or(stream, default)), call)
    }

    fn cuGraphLaunch[default = LEGACY_STREAM] | cuGraphLaunch_ptsz[default = PER_THREAD_STREAM] (
        graph: Handle, stream: Handle,
    ) as real {
        run(shapeless(graph, stream_or(stream, default)), || real(graph, stream))
    }

    fn cuLaunchCooperativeKernelMultiDevice(list: Pointer<DeviceLaunch>, count: u32, flags: u32) as real {
        // The driver refuses a count above its number of devices, and so reads no further than this.
        let devices = crate::driver::get(crate::driver::device_count).unwrap_or(0).unsigned_abs();
        on_each(list, if count <= devices { count as usize } else { 0 }, &|| real(list, count, flags))
    }

    fn cuLaunch(function: Handle) as real {
        run(shapeless(function, LEGACY_STREAM), || real(function))
    }

    fn cuLaunchGrid(function: Handle, width: i32, height: i32) as real {
        run(shapeless(function, LEGACY_STREAM), || real(function, width, height))
    }

    fn cuLaunchGridAsync(function: Handle, width: i32, height: i32, stream: Handle) as real {
        run(shapeless(function, stream_or(stream, LEGACY_STREAM)), || real(function, width, height, stream))
    }
}

//! Scenarios about launches and contexts.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use gpu_probe::{Handle, Kernel, Outcome, call, cpu_time, cu, export, lookup, open, stream};

const MS: u64 = 1_000_000;

fn global(name: &CStr) -> usize {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as usize }
}

fn launches_seen() -> u64 {
    // SAFETY: that is the shim's signature.
    unsafe {
        let shim = libc::dlopen(c"libgemini_shim.so".as_ptr(), libc::RTLD_LAZY);
        let count = libc::dlsym(shim, c"gemini_shim_launches".as_ptr());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> u64>(count)()
    }
}

/// Launches once by each way of finding a function, and by each rare form.
pub fn routes() -> Outcome {
    assert_eq!(global(c"cuLaunchKernel"), 0, "the shim must not pass for a driver");
    open(0)?;
    let kernel = Kernel::load(c"work")?;
    let (mut by_v1, mut inner_lookup, mut by_inner) = (0usize, 0usize, 0usize);
    cu!(cuGetProcAddress(c"cuLaunchKernel".as_ptr(), &raw mut by_v1, 11030, 0u64));
    cu!(cuGetProcAddress(c"cuGetProcAddress".as_ptr(), &raw mut inner_lookup, 11030, 0u64));
    assert_eq!(call!(inner_lookup, c"cuLaunchKernel".as_ptr(), &raw mut by_inner, 11030, 0u64), 0);
    let per_thread = lookup(c"cuLaunchKernel", true)?;
    assert_eq!(per_thread, export("cuLaunchKernel_ptsz")?);
    for entry in [
        global(c"cuLaunchKernel"),
        export("cuLaunchKernel")?,
        kernel.entry,
        by_v1,
        by_inner,
        per_thread,
    ] {
        Kernel { entry, ..kernel }.launch(0, [MS])?;
    }
    cu!(cuLaunch(kernel.function));
    cu!(cuLaunchGrid(kernel.function, 1, 1));
    let parameters = [&MS];
    let mut list = Vec::new();
    for device in 0..2 {
        open(device)?;
        list.push([kernel.function, 0, 0, 0, 0, stream()?, parameters.as_ptr() as usize]);
    }
    cu!(cuLaunchCooperativeKernelMultiDevice(list.as_ptr(), 2, 0));
    assert_ne!(
        call!(kernel.entry, 0usize, 1, 1, 1, 1, 1, 1, 0, 0usize, 0usize, 0usize),
        0,
        "a bad launch must fail"
    );
    println!("{}", launches_seen());
    Ok(())
}

/// Captures in global mode, over and over, while another thread keeps the pod throttled.
pub fn capture() -> Outcome {
    static DONE: AtomicBool = AtomicBool::new(false);
    let other = thread::spawn(|| -> Outcome {
        open(0)?;
        let (kernel, stream) = (Kernel::load(c"other")?, stream()?);
        while !DONE.load(Relaxed) {
            kernel.launch(stream, [2 * MS])?;
        }
        Ok(())
    });
    open(0)?;
    let (kernel, mut blocking) = (Kernel::load(c"work")?, 0 as Handle);
    cu!(cuStreamCreate(&raw mut blocking, 0));
    for _ in 0..15 {
        let (mut graph, mut executable): (Handle, Handle) = (0, 0);
        // This is still in flight, with the shim's events around it, when the capture begins.
        kernel.launch(blocking, [MS])?;
        cu!(cuStreamBeginCapture_v2(blocking, 0));
        for _ in 0..3 {
            kernel.launch(blocking, [MS])?;
            thread::sleep(Duration::from_millis(10));
        }
        cu!(cuStreamEndCapture(blocking, &raw mut graph));
        cu!(cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64));
        cu!(cuGraphLaunch(executable, blocking));
    }
    DONE.store(true, Relaxed);
    other.join().expect("the other thread")?;

    // The driver does punish what the shim has to avoid.
    cu!(cuStreamBeginCapture_v2(blocking, 0));
    assert_eq!(call!(export("cuCtxSynchronize")?), 900);
    assert_eq!(call!(export("cuStreamEndCapture")?, blocking, &mut 0usize), 901);
    cu!(cuCtxSynchronize());
    Ok(())
}

/// One rank of a job whose every step computes, and then waits on the GPU for the other ranks.
pub fn barrier(device: u64, parties: u64) -> Outcome {
    open(device.try_into().expect("an ordinal"))?;
    let (work, barrier, stream) = (Kernel::load(c"work")?, Kernel::load(c"barrier")?, stream()?);
    for _ in 0..15 {
        work.launch(stream, [2 * MS])?;
        barrier.launch(stream, [MS, 0, parties])?;
    }
    cu!(cuStreamSynchronize(stream));
    Ok(())
}

/// Queues work behind a kernel that cannot finish until this same thread launches its peer.
pub fn blocked_behind_a_barrier() -> Outcome {
    open(0)?;
    let (work, barrier, first, second) =
        (Kernel::load(c"work")?, Kernel::load(c"barrier")?, stream()?, stream()?);
    work.launch(first, [MS])?;
    barrier.launch(first, [MS, 0, 2])?;
    (0..5).try_for_each(|_| work.launch(first, [MS]))?;
    barrier.launch(second, [MS, 0, 2])?;
    cu!(cuCtxSynchronize());
    Ok(())
}

/// Makes and destroys contexts with work in flight and memory held. The pod has a cap.
pub fn contexts() -> Outcome {
    cu!(cuInit(0));
    for round in 0..12 {
        let mut context: Handle = 0;
        if round % 3 == 0 {
            cu!(cuCtxCreate_v4(&raw mut context, 0usize, 0, 0));
        } else {
            open(0)?;
        }
        let (free, total) = gpu_probe::memory_info()?;
        assert_eq!(free, total, "round {round}");
        cu!(cuMemAlloc_v2(&mut 0u64, total));
        Kernel::load(c"work")?.launch(0, [10 * MS])?;
        cu!(cuCtxSynchronize());
        Kernel::load(c"work")?.launch(0, [1000])?;
        match round % 3 {
            0 => cu!(cuCtxDestroy_v2(context)),
            1 => cu!(cuDevicePrimaryCtxRelease_v2(0)),
            _ => {
                cu!(cuDevicePrimaryCtxReset_v2(0));
                cu!(cuDevicePrimaryCtxRelease_v2(0));
            }
        }
    }
    Ok(())
}

/// Asks to spin, waits 300 ms for the GPU, and prints the CPU seconds that took.
pub fn spin() -> Outcome {
    open(0)?;
    cu!(cuDevicePrimaryCtxSetFlags_v2(0, 1));
    Kernel::load(c"work")?.launch(0, [300 * MS])?;
    let before = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
    cu!(cuCtxSynchronize());
    println!("{}", (cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - before).as_secs_f64());
    Ok(())
}

/// Leaves behind a child that lives until its input is closed, as a data loader's workers can.
pub fn fork() -> Outcome {
    open(0)?;
    let kernel = Kernel::load(c"work")?;
    cu!(cuMemAlloc_v2(&mut 0u64, 1u64 << 20));
    kernel.launch(0, [MS])?;
    // SAFETY: glibc keeps its allocator and streams usable in the child.
    if unsafe { libc::fork() } == 0 {
        println!("{}", kernel.launch(0, [MS]).is_err());
        let _ = std::io::stdin().read_line(&mut String::new());
    }
    Ok(())
}

/// A kernel earns trust as a short one, and then runs twenty times as long.
pub fn lengthen() -> Outcome {
    open(0)?;
    let kernel = Kernel::load(c"work")?;
    for nanos in [20_000, 400_000] {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1) {
            kernel.launch(0, [nanos])?;
        }
    }
    cu!(cuCtxSynchronize());
    Ok(())
}

/// One kernel in one shape, which once in every `period` launches takes `rare` microseconds and not `usual`.
pub fn uneven(usual: u64, rare: u64, period: u64) -> Outcome {
    open(0)?;
    let kernel = Kernel::load(c"work")?;
    (1u64..).try_for_each(|count| {
        kernel.launch(0, [1000 * if count % period == 0 { rare } else { usual }])
    })
}

/// Runs steps of so many kernels. Prints the least part of a later step that had run when its launches returned, and
/// the driver's calls for each launch in the last.
pub fn run_ahead(kernels: u64, micros: u64) -> Outcome {
    open(0)?;
    let (kernel, stream) = (Kernel::load(c"work")?, stream()?);
    let (mut least, mut calls) = (1f64, 0);
    for _ in 0..6 {
        let before = (gpu_probe::true_time(0)?, gpu_probe::driver_calls()?);
        (0..kernels).try_for_each(|_| kernel.launch(stream, [1000 * micros]))?;
        calls = gpu_probe::driver_calls()? - before.1;
        least = least.min(
            (gpu_probe::true_time(0)? - before.0)
                .div_duration_f64(Duration::from_micros(kernels * micros)),
        );
        cu!(cuCtxSynchronize());
    }
    println!("[{least}, {}]", calls as f64 / kernels as f64);
    Ok(())
}

/// Records a timing event before every launch, for ever, and never reads one.
pub fn timing() -> Outcome {
    open(0)?;
    let (kernel, event) = (Kernel::load(c"work")?, gpu_probe::event()?);
    loop {
        cu!(cuEventRecord(event, 0usize));
        kernel.launch(0, [MS])?;
    }
}

/// Steps in which one stream works, and then another that has waited for it. The host queues each step at once.
pub fn hand_off() -> Outcome {
    const DISABLE_TIMING: u32 = 2;
    open(0)?;
    let (kernel, streams, mut done) = (Kernel::load(c"work")?, [stream()?, stream()?], 0 as Handle);
    cu!(cuEventCreate(&raw mut done, DISABLE_TIMING));
    let work = |stream, count| (0..count).try_for_each(|_| kernel.launch(stream, [100_000]));
    for _ in 0..50 {
        work(streams[1], 1)?;
        work(streams[0], 300)?;
        cu!(cuEventRecord(done, streams[0]));
        cu!(cuStreamWaitEvent(streams[1], done, 0));
        work(streams[1], 300)?;
        cu!(cuCtxSynchronize());
    }
    Ok(())
}

/// Queues a kernel behind a wait that never ends.
pub fn waiting() -> Outcome {
    static NEVER: u32 = 0;
    open(0)?;
    cu!(cuStreamWaitValue32_v2(0usize, &raw const NEVER, 1, 0));
    Kernel::load(c"work")?.launch(0, [MS])?;
    println!();
    thread::sleep(Duration::MAX);
    Ok(())
}

//! Puts load on the simulated CUDA driver.

#![allow(unsafe_code, reason = "calls a C library")]

mod options;

use std::io::Write;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use gpu_probe::{Handle, Kernel, Outcome, call, check, cpu_time, cu, export, lookup};
use options::{Form, Mode, Options};

/// A graph splits the kernel's length between this many nodes.
const GRAPH_NODES: u32 = 4;

type Launcher = Box<dyn Fn(Handle) -> Outcome>;

fn launcher(options: &Options) -> Outcome<Launcher> {
    let (kernel, nanos) = (Kernel::load(c"work")?, u64::from(options.kernel_us) * 1000);
    let through = |entry, own: bool| -> Launcher {
        Box::new(move |stream| {
            Kernel { entry, ..kernel }.launch(if own { 0 } else { stream }, [nanos])
        })
    };
    Ok(match options.form {
        Form::Kernel => through(kernel.entry, false),
        Form::Cooperative => through(lookup(c"cuLaunchCooperativeKernel", false)?, false),
        Form::PerThread => through(lookup(c"cuLaunchKernel", true)?, true),
        Form::Ex => {
            let entry = lookup(c"cuLaunchKernelEx", false)?;
            Box::new(move |stream| {
                // `CUlaunchConfig`: six sides of one, no shared memory, the stream, and no attributes.
                let config: [usize; 7] = [1 << 32 | 1, 1 << 32 | 1, 1 << 32 | 1, 0, stream, 0, 0];
                check(
                    "cuLaunchKernelEx",
                    call!(entry, config.as_ptr(), kernel.function, [&nanos].as_ptr(), 0usize),
                )
            })
        }
        Form::Graph => {
            let graph = kernel.capture(
                gpu_probe::stream()?,
                GRAPH_NODES,
                nanos / u64::from(GRAPH_NODES),
            )?;
            let entry = lookup(c"cuGraphLaunch", false)?;
            Box::new(move |stream| check("cuGraphLaunch", call!(entry, graph, stream)))
        }
        Form::Grid => {
            cu!(cuParamSetv(kernel.function, 0, &raw const nanos, 8));
            let entry = export("cuLaunchGridAsync")?;
            Box::new(move |stream| {
                check("cuLaunchGridAsync", call!(entry, kernel.function, 1, 1, stream))
            })
        }
    })
}

/// Launches on a device while `more` says so of the count so far, which it returns.
fn drive(options: &Options, device: i32, more: &(dyn Fn(u64) -> bool + Sync)) -> Outcome<u64> {
    gpu_probe::open(device)?;
    let launch = launcher(options)?;
    let streams = (0..options.streams).map(|_| gpu_probe::stream()).collect::<Outcome<Vec<_>>>()?;
    let (mut count, mut began) = (0u64, Instant::now());
    for &stream in streams.iter().cycle() {
        if !more(count) {
            break;
        }
        launch(stream)?;
        count += 1;
        if count.is_multiple_of(options.sync_every) {
            cu!(cuCtxSynchronize());
            if options.latencies {
                eprintln!("{}", began.elapsed().as_secs_f64());
            }
            thread::sleep(Duration::from_micros(options.pause_us));
            began = Instant::now();
        }
    }
    if options.mode == Mode::Phases {
        cu!(cuCtxSynchronize());
    }
    Ok(count)
}

fn drive_all(
    options: &Options,
    devices: &[i32],
    more: &(dyn Fn(u64) -> bool + Sync),
) -> Outcome<u64> {
    thread::scope(|scope| {
        let threads: Vec<_> = devices
            .iter()
            .map(|&device| scope.spawn(move || drive(options, device, more)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err("a thread panicked".into())))
            .sum()
    })
}

fn burn(options: &Options) {
    let work = Duration::from_millis(options.cpu_ms.into());
    thread::scope(|scope| {
        for _ in 0..options.cpu_threads {
            scope.spawn(|| {
                while cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) < work {
                    (0..20_000).for_each(|n| _ = std::hint::black_box(n));
                }
            });
        }
    });
}

/// Opens a device and allocates on it. Returns the start of its JSON object.
fn prepare(options: &Options, device: i32) -> Outcome<String> {
    if !options.spin {
        gpu_probe::sleep_on_sync(device)?;
    }
    gpu_probe::open(device)?;
    let (uuid, mut pointer) = (gpu_probe::uuid(device)?, 0u64);
    let bytes = u64::from(options.alloc_mib) << 20;
    let status =
        if bytes == 0 { 0 } else { call!(export("cuMemAlloc_v2")?, &raw mut pointer, bytes) };
    let (free, total) = gpu_probe::memory_info()?;
    Ok(format!(
        r#"{{"device":{device},"uuid":"{uuid}","alloc_status":{status},"memory_free":{free},"memory_total":{total}"#
    ))
}

fn run(options: &Options) -> Outcome {
    const NO_DEVICE: i32 = 100;
    let mut count = 0i32;
    export("fakeCudaTrueTime")
        .map_err(|error| format!("{error}; this program runs only on the test driver"))?;
    if call!(export("cuInit")?, 0) != NO_DEVICE || options.mode != Mode::Info {
        cu!(cuInit(0));
        cu!(cuDeviceGetCount(&raw mut count));
    }
    let devices = options
        .devices
        .clone()
        .unwrap_or_else(|| (0..if options.mode == Mode::Info { count } else { 1 }).collect());
    options.open.into_iter().try_for_each(gpu_probe::open)?;
    let prepared =
        devices.iter().map(|&device| prepare(options, device)).collect::<Outcome<Vec<_>>>()?;

    let (start, length) = (Instant::now(), Duration::from_secs_f64(options.seconds));
    let mut launches = 0;
    match options.mode {
        Mode::Info => {}
        Mode::Queue => launches = drive_all(options, &devices, &|_| start.elapsed() < length)?,
        Mode::Phases => {
            let kernels = (u64::from(options.gpu_ms) * 1000).div_ceil(options.kernel_us.into());
            for _ in 0..options.rounds {
                burn(options);
                launches += drive_all(options, &devices, &|count| count < kernels)?;
            }
        }
    }
    let times = devices
        .iter()
        .map(|&device| Ok(gpu_probe::true_time(device)?.as_secs_f64()))
        .collect::<Outcome<Vec<_>>>()?;
    let (wall, cpu) = (
        start.elapsed().as_secs_f64().max(1e-9),
        cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64(),
    );
    let usage = |time: f64| format!(r#""gpu_s":{time:.6},"gpu_share":{:.6}"#, time.abs() / wall);
    let each: Vec<_> = prepared
        .iter()
        .zip(&times)
        .map(|(head, &time)| format!("{head},{}}}", usage(time)))
        .collect();
    let (pid, all, each) =
        (std::process::id(), usage(times.iter().fold(0.0, |sum, time| sum + time)), each.join(","));
    writeln!(
        std::io::stdout(),
        r#"{{"pid":{pid},"wall_s":{wall:.6},"cpu_s":{cpu:.6},{all},"launches":{launches},"device_count":{count},"devices":[{each}]}}"#
    )
    .map_err(|error| error.to_string())?;
    if options.mode == Mode::Info {
        thread::sleep(length);
    }
    Ok(())
}

fn main() -> ExitCode {
    match Options::parse(std::env::args().skip(1)).and_then(|options| run(&options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cuda-load: {error}");
            ExitCode::FAILURE
        }
    }
}

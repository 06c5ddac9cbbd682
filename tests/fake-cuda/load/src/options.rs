//! The command line.

use std::str::FromStr;

use gpu_probe::Outcome;

pub const USAGE: &str = "\
Puts load on Ration's simulated CUDA driver, and prints the result as one line of JSON.

usage: cuda-load queue  [--seconds 5]  launches without pause, as deep as the driver allows
       cuda-load phases [--rounds 3] [--cpu-ms 500] [--gpu-ms 500] [--cpu-threads 1]
                                       burns CPU time in each thread, then runs GPU work and waits for it
       cuda-load info   [--seconds 0]  reports devices and memory, then stays that long

  --devices 0,1   the ordinals to use, a thread each (0; info: all)
  --open N        one more ordinal to open, and leave idle
  --kernel-us N   a kernel's length (1000)
  --alloc-mib N   memory to allocate on each device first (0)
  --form F        kernel, ex, cooperative, per-thread, graph or grid (kernel)
  --streams N     streams to launch on in turn (1)
  --sync-every N  waits for the GPU after every N launches (never)
  --pause-us N    sleeps after each such wait (0)
  --latencies     prints on stderr how many seconds each such round took
  --spin          spins while it waits, as CUDA does by default, instead of sleeping";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Queue,
    Phases,
    Info,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Kernel,
    Ex,
    Cooperative,
    PerThread,
    Graph,
    Grid,
}

pub struct Options {
    pub mode: Mode,
    pub seconds: f64,
    pub rounds: u32,
    pub cpu_ms: u32,
    pub gpu_ms: u32,
    pub cpu_threads: u32,
    pub devices: Option<Vec<i32>>,
    pub open: Option<i32>,
    pub kernel_us: u32,
    pub alloc_mib: u32,
    pub form: Form,
    pub streams: u32,
    pub sync_every: u64,
    pub pause_us: u64,
    pub spin: bool,
    pub latencies: bool,
}

fn number<T: FromStr>(flag: &str, text: &str) -> Outcome<T> {
    text.parse().map_err(|_| format!("{flag} cannot be {text:?}"))
}

impl Options {
    pub fn parse(mut words: impl Iterator<Item = String>) -> Outcome<Self> {
        let mode = match words.next().as_deref() {
            Some("queue") => Mode::Queue,
            Some("phases") => Mode::Phases,
            Some("info") => Mode::Info,
            _ => return Err(USAGE.into()),
        };
        let mut options = Self {
            mode,
            seconds: if mode == Mode::Info { 0.0 } else { 5.0 },
            rounds: 3,
            cpu_ms: 500,
            gpu_ms: 500,
            cpu_threads: 1,
            devices: None,
            open: None,
            kernel_us: 1000,
            alloc_mib: 0,
            form: Form::Kernel,
            streams: 1,
            sync_every: 0,
            pause_us: 0,
            spin: false,
            latencies: false,
        };
        while let Some(flag) = words.next() {
            if flag == "--spin" {
                options.spin = true;
            } else if flag == "--latencies" {
                options.latencies = true;
            } else {
                options.set(&flag, &words.next().unwrap_or_default())?;
            }
        }
        if options.kernel_us == 0 || options.streams == 0 || !(0.0..1e9).contains(&options.seconds)
        {
            return Err(
                "--kernel-us and --streams must be above zero, and --seconds not below it".into()
            );
        }
        Ok(options)
    }

    fn set(&mut self, flag: &str, text: &str) -> Outcome {
        match (flag, text) {
            ("--seconds", _) => self.seconds = number(flag, text)?,
            ("--rounds", _) => self.rounds = number(flag, text)?,
            ("--cpu-ms", _) => self.cpu_ms = number(flag, text)?,
            ("--gpu-ms", _) => self.gpu_ms = number(flag, text)?,
            ("--cpu-threads", _) => self.cpu_threads = number(flag, text)?,
            ("--devices", _) => {
                self.devices =
                    Some(text.split(',').map(|one| number(flag, one)).collect::<Outcome<_>>()?)
            }
            ("--open", _) => self.open = Some(number(flag, text)?),
            ("--kernel-us", _) => self.kernel_us = number(flag, text)?,
            ("--alloc-mib", _) => self.alloc_mib = number(flag, text)?,
            ("--streams", _) => self.streams = number(flag, text)?,
            ("--sync-every", _) => self.sync_every = number(flag, text)?,
            ("--pause-us", _) => self.pause_us = number(flag, text)?,
            ("--form", "kernel") => self.form = Form::Kernel,
            ("--form", "ex") => self.form = Form::Ex,
            ("--form", "cooperative") => self.form = Form::Cooperative,
            ("--form", "per-thread") => self.form = Form::PerThread,
            ("--form", "graph") => self.form = Form::Graph,
            ("--form", "grid") => self.form = Form::Grid,
            _ => return Err(format!("cannot make sense of {flag} {text}\n\n{USAGE}")),
        }
        Ok(())
    }
}

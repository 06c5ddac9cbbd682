//! The driver's state within one process.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::api::status::*;
use crate::machine::{LANES, MAX_GPUS, Op};
use crate::shared::{self, Shared};

pub type Handle = usize;
pub type Outcome<T = ()> = Result<T, i32>;

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);
static LOCK_FD: AtomicI32 = AtomicI32::new(-1);
static FORKED: AtomicBool = AtomicBool::new(false);
/// The nanoseconds that recording a timing event takes.
pub static EVENT_COST: AtomicU16 = AtomicU16::new(0);

thread_local! {
    pub static CURRENT: Cell<Handle> = const { Cell::new(0) };
    /// Never dropped, since exit handlers call the driver after thread-local destructors have run.
    pub static PUSHED: RefCell<ManuallyDrop<Vec<Handle>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// Global, thread-local or relaxed.
    pub static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
}

pub fn thread_id() -> usize {
    CURRENT.with(|cell| std::ptr::from_ref(cell).addr())
}

pub struct Context {
    pub device: usize,
    pub slot: usize,
    pub flags: u32,
    pub legacy: Handle,
    pub per_thread: BTreeMap<usize, Handle>,
}

pub struct Stream {
    pub context: Handle,
    pub lane: usize,
    /// Whether it synchronises with the legacy stream.
    pub blocking: bool,
}

pub struct Capture {
    pub thread: usize,
    pub mode: i32,
    pub ops: Vec<Op>,
    pub invalidated: bool,
}

pub struct Event {
    pub context: Handle,
    pub index: usize,
    pub flags: u32,
    /// The last record: its serial number, and how far its lane must get.
    pub recorded: Option<(u64, Point)>,
    /// The stream whose capture it was last recorded in.
    pub captured_in: Option<Handle>,
}

/// A place in a lane.
#[derive(Clone, Copy)]
pub struct Point {
    pub slot: usize,
    pub lane: usize,
    pub upto: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Primary {
    pub context: Handle,
    pub references: u32,
    pub flags: u32,
}

#[derive(Default)]
pub struct Objects {
    last_handle: Handle,
    streams_made: usize,
    pub slots: [Option<usize>; MAX_GPUS],
    pub primaries: [Primary; MAX_GPUS],
    pub contexts: BTreeMap<Handle, Context>,
    pub streams: BTreeMap<Handle, Stream>,
    pub captures: BTreeMap<Handle, Capture>,
    pub events: BTreeMap<Handle, Event>,
    pub free_events: Vec<usize>,
    pub graphs: BTreeMap<Handle, Vec<Op>>,
    pub functions: BTreeMap<Vec<u8>, Handle>,
    /// The lengths that `cuParamSetv` has given functions.
    pub lengths: BTreeMap<Handle, u64>,
    pub memory: crate::api::Memory,
}

pub struct Driver {
    pub shared: Shared,
    /// The machine's GPUs, by ordinal.
    pub devices: Vec<usize>,
    pub objects: Objects,
}

pub fn init() -> Outcome {
    extern "C" fn after_fork() {
        FORKED.store(true, Relaxed);
        // SAFETY: the child never uses the driver. It must not keep its parent's lock alive.
        unsafe { libc::close(LOCK_FD.swap(-1, Relaxed)) };
    }
    if FORKED.load(Relaxed) {
        return Err(NOT_INITIALIZED);
    }
    let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    if driver.is_none() {
        let shared = Shared::open(&shared::default_dir()).map_err(|_| NO_DEVICE)?;
        let mut devices = shared::select("CUDA_VISIBLE_DEVICES", shared.present_gpus());
        devices.truncate(MAX_GPUS);
        if devices.is_empty() {
            return Err(NO_DEVICE);
        }
        crate::instant::IS_ON.store(shared.switch("instant").is_some(), Relaxed);
        EVENT_COST
            .store(shared.number("event").unwrap_or(0).try_into().unwrap_or(u16::MAX), Relaxed);
        LOCK_FD.store(shared.lock_fd(), Relaxed);
        // SAFETY: the handler makes only calls that are allowed after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        *driver = Some(Driver { shared, devices, objects: Objects::default() });
    }
    Ok(())
}

pub fn with<T>(action: impl FnOnce(&mut Driver) -> Outcome<T>) -> Outcome<T> {
    if FORKED.load(Relaxed) {
        return Err(NOT_INITIALIZED);
    }
    action(DRIVER.lock().unwrap_or_else(PoisonError::into_inner).as_mut().ok_or(NOT_INITIALIZED)?)
}

/// Waits until a lane has got to a point, asleep or, as CUDA does by default, spinning.
pub fn wait_for(point: Point, sleep: bool) -> Outcome {
    let Point { slot, lane, upto } = point;
    while let Some(nanos) = with(|driver| {
        let machine = driver.shared.lock();
        Ok((machine.clients[slot].done[lane] < upto)
            .then(|| machine.time_to(slot, lane, upto).clamp(20_000, 50_000_000)))
    })? {
        let until = shared::now() + nanos;
        if sleep {
            std::thread::sleep(Duration::from_nanos(nanos));
        }
        spin_until(until);
    }
    Ok(())
}

pub fn spin_until(time: u64) {
    while shared::now() < time {
        std::hint::spin_loop();
    }
}

/// Queues work on a stream, or adds it to the stream's capture. Like a real driver, it blocks when the queue is full.
pub fn submit(stream: Handle, ops: &[Op]) -> Outcome {
    for &op in ops {
        while let Some(room) = with(|driver| {
            let stream = driver.usable_stream(stream)?;
            if let Some(capture) = driver.objects.captures.get_mut(&stream) {
                capture.ops.push(op);
                return if capture.invalidated { Err(CAPTURE_INVALIDATED) } else { Ok(None) };
            }
            Ok(driver.push(stream, op).err())
        })? {
            wait_for(room, true)?;
        }
    }
    Ok(())
}

/// Queues an operation, and ends it once its stream has reached it and `host` has returned. That runs on a thread
/// of the driver's, and is given a way to ask whether the operation has ended by itself.
pub fn submit_with_host(
    stream: Handle,
    op: Op,
    host: impl FnOnce(&dyn Fn() -> bool) + Send + 'static,
) -> Outcome {
    let point = loop {
        let pushed = with(|driver| {
            let stream = driver.usable_stream(stream)?;
            let is_captured = driver.objects.captures.contains_key(&stream);
            if is_captured { Err(CAPTURE_UNSUPPORTED) } else { Ok(driver.push(stream, op)) }
        })?;
        match pushed {
            Ok(point) => break point,
            Err(room) => wait_for(room, true)?,
        }
    };
    let Point { slot, lane, upto } = point;
    std::thread::spawn(move || {
        wait_for(Point { upto: upto - 1, ..point }, true)?;
        host(&|| {
            with(|driver| Ok(driver.shared.lock().clients[slot].done[lane] >= upto)).unwrap_or(true)
        });
        with(|driver| {
            driver.shared.lock().finish(slot, lane, upto);
            Ok(())
        })
    });
    Ok(())
}

impl Objects {
    pub fn handle(&mut self) -> Handle {
        self.last_handle += 0x100;
        0x1000 + self.last_handle
    }

    pub fn add_stream(&mut self, context: Handle, blocking: bool) -> Handle {
        let handle = self.handle();
        self.streams.insert(handle, Stream { context, lane: self.streams_made % LANES, blocking });
        self.streams_made += 1;
        handle
    }
}

impl Driver {
    pub fn device(&self, ordinal: i32) -> Outcome<usize> {
        usize::try_from(ordinal)
            .ok()
            .filter(|&device| device < self.devices.len())
            .ok_or(INVALID_DEVICE)
    }

    /// This process's place on a device.
    pub fn slot(&mut self, device: usize) -> Outcome<usize> {
        let slot =
            self.objects.slots[device].or_else(|| self.shared.lock().join(self.devices[device]));
        self.objects.slots[device] = slot;
        slot.ok_or(OUT_OF_MEMORY)
    }

    pub fn context(&mut self, handle: Handle) -> Outcome<&mut Context> {
        self.objects.contexts.get_mut(&handle).ok_or(INVALID_CONTEXT)
    }

    /// Turns the names of the default streams into handles.
    pub fn stream(&mut self, stream: Handle) -> Outcome<Handle> {
        match stream {
            0 | 1 => Ok(self.context(CURRENT.get())?.legacy),
            2 => {
                if let Some(&stream) = self.context(CURRENT.get())?.per_thread.get(&thread_id()) {
                    return Ok(stream);
                }
                let stream = self.objects.add_stream(CURRENT.get(), true);
                self.context(CURRENT.get())?.per_thread.insert(thread_id(), stream);
                Ok(stream)
            }
            _ => self.objects.streams.contains_key(&stream).then_some(stream).ok_or(INVALID_HANDLE),
        }
    }

    /// The captures that would have to wait for this stream, because it is the legacy one.
    pub fn captures_behind(&mut self, stream: Handle) -> impl Iterator<Item = &mut Capture> {
        let Objects { streams, contexts, captures, .. } = &mut self.objects;
        let behind = move |other: &Handle| {
            streams.get(other).is_some_and(|s| {
                s.blocking && contexts.get(&s.context).is_some_and(|c| c.legacy == stream)
            })
        };
        captures.iter_mut().filter(move |(other, _)| behind(other)).map(|(_, capture)| capture)
    }

    pub fn usable_stream(&mut self, stream: Handle) -> Outcome<Handle> {
        let stream = self.stream(stream)?;
        invalidate(self.captures_behind(stream), CAPTURE_IMPLICIT).map(|()| stream)
    }

    /// Fails, and spoils the captures concerned, if a call that is unsafe during a capture is not allowed now.
    pub fn unsafe_call(&mut self) -> Outcome {
        let (own, mode) = (thread_id(), CAPTURE_MODE.get());
        let bans = |c: &&mut Capture| {
            (mode != 2 && c.thread == own && c.mode != 2) || (mode == 0 && c.mode == 0)
        };
        invalidate(self.objects.captures.values_mut().filter(bans), CAPTURE_UNSUPPORTED)
    }

    /// The end of a stream, as it is now.
    pub fn end_of(&mut self, stream: Handle) -> Point {
        let Stream { context, lane, .. } = self.objects.streams[&stream];
        let slot = self.objects.contexts[&context].slot;
        Point { slot, lane, upto: self.shared.lock().clients[slot].issued[lane] }
    }

    /// Returns the operation's place, or if the lane is full, a place to wait for.
    pub fn push(&mut self, stream: Handle, op: Op) -> Result<Point, Point> {
        let Stream { context, lane, .. } = self.objects.streams[&stream];
        let slot = self.objects.contexts[&context].slot;
        let mut machine = self.shared.lock();
        if machine.push(slot, lane, op) {
            Ok(Point { slot, lane, upto: machine.clients[slot].issued[lane] })
        } else {
            Err(Point { slot, lane, upto: machine.clients[slot].done[lane] + 128 })
        }
    }
}

/// Spoils captures, and fails with `status` if there were any.
pub fn invalidate<'a>(captures: impl Iterator<Item = &'a mut Capture>, status: i32) -> Outcome {
    let mut outcome = Ok(());
    for capture in captures {
        (capture.invalidated, outcome) = (true, Err(status));
    }
    outcome
}

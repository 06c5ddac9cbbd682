//! The directory that holds the machine, its locks and its switches. The kernel drops a dead process's locks.

use std::fs::{self, File, Permissions};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{io, ptr};

use crate::machine::{CLIENTS, MAX_GPUS, Machine};
use crate::{GPU_MEMORY, gpu_uuid};

const REAP_EVERY: u64 = 2_000_000;

pub fn clock(id: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(id, &mut time) };
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}

pub fn now() -> u64 {
    clock(libc::CLOCK_MONOTONIC)
}

pub fn default_dir() -> PathBuf {
    // SAFETY: no preconditions.
    let own = || format!("/dev/shm/fake-cuda-{}", unsafe { libc::geteuid() }).into();
    std::env::var_os("FAKE_CUDA_DIR").map_or_else(own, PathBuf::from)
}

/// Keeps those of `gpus` that a list of indices and UUIDs in an environment variable names, in its order.
pub fn select(variable: &str, gpus: Vec<usize>) -> Vec<usize> {
    let Some(list) = std::env::var(variable).ok().filter(|list| list != "all") else { return gpus };
    let by_uuid = |name: &str| {
        gpus.iter().find(|&&gpu| name.starts_with("GPU-") && gpu_uuid(gpu).starts_with(name))
    };
    let find = |name: &str| {
        name.parse().map_or_else(|_| by_uuid(name), |index: usize| gpus.get(index)).copied()
    };
    list.split(',').map(str::trim).map_while(find).collect()
}

pub struct Shared {
    dir: PathBuf,
    state: File,
    /// Each client's process locks the byte at its slot. Unlike the lock on `state`, a child does not inherit it.
    alive: File,
    machine: *mut Machine,
    /// The bytes of each GPU that processes can have.
    pub usable_memory: u64,
    pub context_memory: u64,
}

// SAFETY: the machine is reached only through `lock`.
unsafe impl Send for Shared {}

fn number(dir: &Path, switch: &str) -> Option<u64> {
    fs::read_to_string(dir.join(switch)).ok()?.trim().parse().ok()
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    // Pods that share the directory run as any user. Only the file's owner can do this, and need.
    let _ = file.set_permissions(Permissions::from_mode(0o666));
    Ok(file)
}

fn byte_lock(file: &File, command: i32, kind: i32, byte: usize) -> io::Result<libc::flock> {
    let mut lock =
        libc::flock { l_type: kind as i16, l_whence: 0, l_start: byte as i64, l_len: 1, l_pid: 0 };
    // SAFETY: these commands take a `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock)
}

impl Shared {
    pub fn open(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let size = size_of::<Machine>();
        // The size in the name keeps builds with different layouts apart.
        let (state, alive) =
            (open(&dir.join(format!("machine-{size}")))?, open(&dir.join("alive"))?);
        state.set_len(size as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, of a file that is long enough.
        let machine = unsafe {
            libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, state.as_raw_fd(), 0)
        };
        if machine == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: advice on that mapping. Reading ahead in a sparse file only wastes memory.
        unsafe { libc::madvise(machine, size, libc::MADV_RANDOM) };
        let bytes = |name| number(dir, name).unwrap_or(0).min(GPU_MEMORY >> 20) << 20;
        let (usable_memory, context_memory) = (GPU_MEMORY - bytes("reserved"), bytes("context"));
        Ok(Self {
            dir: dir.into(),
            state,
            alive,
            machine: machine.cast(),
            usable_memory,
            context_memory,
        })
    }

    pub fn lock_fd(&self) -> RawFd {
        self.state.as_raw_fd()
    }

    pub fn switch(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.dir.join(name)).ok()
    }

    /// Whether there was such a switch to remove.
    pub fn clear(&self, switch: &str) -> bool {
        fs::remove_file(self.dir.join(switch)).is_ok()
    }

    pub fn number(&self, switch: &str) -> Option<u64> {
        number(&self.dir, switch)
    }

    /// The GPUs that a container runtime would have given this process.
    pub fn present_gpus(&self) -> Vec<usize> {
        let count = self.number("gpus").unwrap_or(2) as usize;
        let all = Vec::from_iter(0..MAX_GPUS.min(count));
        // A CDI specification sets this, and gives device nodes instead.
        let mut gpus = match std::env::var("NVIDIA_VISIBLE_DEVICES").as_deref() {
            Ok("void") => all
                .into_iter()
                .filter(|gpu| Path::new(&format!("/dev/nvidia{gpu}")).exists())
                .collect(),
            _ => select("NVIDIA_VISIBLE_DEVICES", all),
        };
        gpus.sort_unstable();
        gpus.dedup();
        gpus
    }

    /// Locks the machine, and brings it up to the present.
    pub fn lock(&mut self) -> Locked<'_> {
        byte_lock(&self.state, libc::F_OFD_SETLKW, libc::F_WRLCK, 0)
            .expect("the test driver's file can be locked");
        let mut locked = Locked(self);
        let now = now();
        if now.abs_diff(locked.reaped_at) > REAP_EVERY {
            locked.reaped_at = now;
            let busy = locked.active();
            locked.reap(busy);
        }
        locked.advance(now);
        locked
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: no `Locked` outlives `self`.
        unsafe { libc::munmap(self.machine.cast(), size_of::<Machine>()) };
    }
}

pub struct Locked<'a>(&'a mut Shared);

impl Locked<'_> {
    /// A live client's pid, in the caller's namespace.
    pub fn pid_of(&self, slot: usize) -> Option<u32> {
        let lock = byte_lock(&self.0.alive, libc::F_OFD_GETLK, libc::F_WRLCK, slot).ok()?;
        (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid.max(0).cast_unsigned())
    }

    fn reap(&mut self, slots: impl Iterator<Item = usize>) {
        for slot in slots {
            if self.clients[slot].alive != 0 && self.pid_of(slot).is_none() {
                self.evict(slot);
            }
        }
    }

    pub fn reap_all(&mut self) {
        self.reap(0..self.admitted.min(CLIENTS));
    }

    /// Makes this process a client of a GPU.
    pub fn join(&mut self, gpu: usize) -> Option<usize> {
        let slot = (0..CLIENTS)
            .map(|n| (self.admitted + n) % CLIENTS)
            .find(|&slot| self.pid_of(slot).is_none())?;
        byte_lock(&self.0.alive, libc::F_SETLK, libc::F_WRLCK, slot).ok()?;
        self.evict(slot);
        self.admit(slot, std::process::id(), gpu);
        Some(slot)
    }
}

impl Deref for Locked<'_> {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        // SAFETY: the lock is held, and any bytes are a valid machine.
        unsafe { &*self.0.machine }
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Machine {
        // SAFETY: as above.
        unsafe { &mut *self.0.machine }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = byte_lock(&self.0.state, libc::F_OFD_SETLK, libc::F_UNLCK, 0);
    }
}

//! What every job needs: a context, a stream, a kernel of any length, and a word that the host and the GPU share.

use std::sync::atomic::AtomicU32;

use gpu_probe::{Handle, Kernel, Outcome, cu};

pub struct Rig {
    pub stream: Handle,
    spin: Kernel,
    pub await_flag: Kernel,
    pub flag: &'static AtomicU32,
    pub flag_on_device: u64,
}

impl Rig {
    pub fn open() -> Outcome<Self> {
        const MAPPED: u32 = 2;
        gpu_probe::sleep_on_sync(0)?;
        gpu_probe::open(0)?;
        let (mut flag, mut flag_on_device) = (std::ptr::null_mut::<u32>(), 0u64);
        cu!(cuMemHostAlloc(&raw mut flag, 4usize, MAPPED));
        cu!(cuMemHostGetDevicePointer_v2(&raw mut flag_on_device, flag, 0));
        Ok(Self {
            stream: gpu_probe::stream()?,
            spin: Kernel::load(c"spin")?,
            await_flag: Kernel::load(c"await_flag")?,
            // SAFETY: the driver has just allocated it, and it is never freed.
            flag: unsafe { AtomicU32::from_ptr(flag) },
            flag_on_device,
        })
    }

    /// Queues kernels. Their grid differs with their length, as that of most real ones does.
    pub fn launch(&self, kernels: u32, micros: u32) -> Outcome {
        let kernel = Kernel { blocks: 1 + micros % 7, ..self.spin };
        (0..kernels).try_for_each(|_| kernel.launch(self.stream, [u64::from(micros) * 1000]))
    }
}

//! Jobs that queue kernels of 1 ms behind a wait, and only then lift it. Holding a launch there would hang them.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpu_probe::{Outcome, cu, synchronize};

use crate::rig::Rig;

fn behind(rig: &Rig, kernels: u32, wait: impl FnOnce() -> Outcome) -> Outcome<String> {
    let start = Instant::now();
    rig.flag.store(0, SeqCst);
    wait()?;
    rig.launch(kernels, 1000)?;
    rig.flag.store(1, SeqCst);
    synchronize()?;
    Ok(format!(r#"{{"wall":{}}}"#, start.elapsed().as_secs_f64()))
}

pub fn behind_a_value(rig: &Rig, kernels: u32) -> Outcome<String> {
    behind(rig, kernels, || {
        cu!(cuStreamWaitValue32_v2(rig.stream, rig.flag_on_device, 1, 0));
        Ok(())
    })
}

pub fn behind_a_function(rig: &Rig, kernels: u32) -> Outcome<String> {
    extern "C" fn wait(flag: &AtomicU32) {
        while flag.load(SeqCst) == 0 {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    behind(rig, kernels, || {
        cu!(cuLaunchHostFunc(rig.stream, wait as extern "C" fn(&AtomicU32), rig.flag));
        Ok(())
    })
}

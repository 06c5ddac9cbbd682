//! The time base of both pages: nanoseconds of `CLOCK_MONOTONIC`.

use std::time::Duration;

/// A microsecond.
pub const US: u64 = 1_000;
/// A millisecond.
pub const MS: u64 = 1_000_000;
/// A second.
pub const SECOND: u64 = 1_000_000_000;

/// The present time.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec.cast_unsigned() * SECOND + time.tv_nsec.cast_unsigned()
}

/// A duration in nanoseconds, saturating.
pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Asks the scheduler to wake this thread promptly, as a GPU may stand idle until it has. The thread gets shorter
/// slices, not more CPU time. Kernels before 6.12 ignore the slice.
pub fn wake_promptly() {
    const SIZE: u32 = 48;
    // `sched_attr`: the size and policy, flags, the nice value and priority, then the slice.
    let mut attributes = [0u64; 6];
    // SAFETY: the array is as long as stated, and the other arguments are integers.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 5 * US);
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER
            && libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), SIZE, 0) == 0
        {
            attributes[3] = 100 * US;
            libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0);
        }
    }
}

pub(crate) fn timespec(nanos: u64) -> libc::timespec {
    libc::timespec {
        tv_sec: (nanos / SECOND).cast_signed(),
        tv_nsec: (nanos % SECOND).cast_signed(),
    }
}

//! What is preloaded into each of a pod's processes. It loads the shim when one first uses CUDA.
//!
//! Most processes never do, and must not be able to tell that this is there. So it has no runtime, no
//! thread-local data, no library of its own and no symbol of a particular glibc. Only `dlsym` runs in them, which sanitizers call
//! before their own `strlen` works.

#![cfg_attr(panic = "abort", no_std)]
#![no_builtins]
#![allow(unsafe_code, reason = "interposes on a C library")]

mod exports;
mod loader;
mod lookup;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loader::abort()
}

//! The functions of the driver and of NVML that the shim wraps, under the names that those export.

use crate::driver::Symbol;

/// A wrapper, and the export that it stands in for.
pub struct Hook {
    pub real: &'static Symbol,
    pub wrapper: fn() -> usize,
}

/// Defines exported wrappers, and lists them in `HOOKS`.
///
/// In `fn name(arguments) as real { body }`, the body calls the driver's function as `real`. Names joined by `|`
/// share a body, and `name[variable = value]` gives it a variable that differs between them.
macro_rules! hooks {
    ($(fn $($name:ident $([$default:ident = $stream:expr])?)|+ ($($arguments:tt)*) as $real:ident $body:block)*) => {
        $(hook!([$($name { $(let $default = $stream;)? $body })+] ($($arguments)*) $real);)*

        pub static HOOKS: &[super::Hook] = &[
            $($(super::Hook { real: &$name::REAL, wrapper: || $name as *const () as usize },)+)*
        ];
    };
}

macro_rules! hook {
    ([$($name:ident $body:block)+] $arguments:tt $real:ident) => {
        $(hook!($name $arguments $real $body);)+
    };
    ($name:ident ($($argument:ident: $type:ty),* $(,)?) $real:ident $body:block) => {
        #[allow(non_snake_case)]
        mod $name {
            pub static REAL: crate::driver::Symbol = crate::driver::Symbol::new(concat!(stringify!($name), "\0"));
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> crate::driver::Status {
            let Some(address) = $name::REAL.address() else { return crate::driver::NOT_INITIALIZED };
            type Real = unsafe extern "C" fn($($type),*) -> crate::driver::Status;
            // SAFETY: the signature is that of `cuda.h`, and the program answers for the arguments.
            let $real = |$($argument: $type),*| unsafe { std::mem::transmute::<usize, Real>(address)($($argument),*) };
            $body
        }
    };
}

mod context;
mod copy;
mod event;
mod launch;
pub mod lookup;
mod memory;
mod nvml;
mod pool;

pub fn all() -> impl Iterator<Item = &'static Hook> {
    [
        lookup::HOOKS,
        launch::HOOKS,
        copy::HOOKS,
        event::HOOKS,
        context::HOOKS,
        nvml::HOOKS,
        memory::HOOKS,
        pool::HOOKS,
    ]
    .into_iter()
    .flatten()
}

/// A pointer argument that the program has vouched for to the driver.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T: Copy> Pointer<T> {
    fn read(self) -> Option<T> {
        self.at(0)
    }

    /// `index` is within the length that came with the pointer.
    fn at(self, index: usize) -> Option<T> {
        // SAFETY: a `Pointer` is made only by a C caller, whose contract with the driver makes it null or valid.
        (!self.0.is_null()).then(|| unsafe { self.0.add(index).read_unaligned() })
    }

    fn write(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: as above.
            unsafe { self.0.write_unaligned(value) };
        }
    }
}

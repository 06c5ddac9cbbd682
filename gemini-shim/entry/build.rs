//! Linker settings for the entry.

fn main() {
    // Before glibc 2.34, a program has `dlopen` only if something asks for this library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic,--no-as-needed,-l:libdl.so.2");
    println!("cargo::rerun-if-changed=build.rs");
}

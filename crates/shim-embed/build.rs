//! Builds the embedded files with a second cargo, since stable cargo cannot depend on a `cdylib`.

use std::env;
use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;

const SOURCES: [&str; 10] = [
    "crates/gpu-probe",
    "crates/shim-protocol",
    "gemini-shim/entry",
    "gemini-shim/src",
    "gemini-shim/build.rs",
    "gemini-shim/Cargo.toml",
    "gemini-shim/profile.toml",
    "tests/fake-cuda",
    "Cargo.toml",
    "Cargo.lock",
];

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let target = env::var("TARGET")?;
    // Build, check and clippy each have their own `OUT_DIR`, but share this. Two checkouts must not:
    // cargo would take one's files for the other's, and go by their times alone.
    let checkout = BuildHasherDefault::<DefaultHasher>::new().hash_one(&root);
    let target_dir = scratch::path(&format!("ration-shim-{checkout:x}"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    println!("cargo::rerun-if-env-changed=RATION_SHIM");
    let prebuilt =
        env::var_os("RATION_SHIM").filter(|path| !path.is_empty()).map(|path| root.join(path));

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(&root).args([
        "build",
        "--quiet",
        "--release",
        "--config",
        "gemini-shim/profile.toml",
    ]);
    cargo.args(["--target", &target, "--target-dir"]).arg(&target_dir).args([
        "-p",
        "gemini-entry",
        "-p",
        "fake-cuda",
        "-p",
        "cuda-load",
        "-p",
        "gpu-probe",
    ]);
    if prebuilt.is_none() {
        cargo.args(["-p", "gemini-shim"]);
    }
    // These are for the outer build: clippy's wrapper, or flags such as `crt-static`, which rules out a `cdylib`.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_ENCODED_RUSTFLAGS", "");
    // A build directory shared with the outer cargo is locked by it.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_dir);
    if !cargo.status()?.success() {
        return Err("cannot build the GPU shim and its test driver".into());
    }

    let built = target_dir.join(target).join("release");
    if let Some(path) = &prebuilt {
        if !path.is_file() {
            return Err(format!("RATION_SHIM names {}, which is not a file", path.display()).into());
        }
        println!("cargo::rerun-if-changed={}", path.display());
    }
    let shim = prebuilt.unwrap_or_else(|| built.join("libgemini_shim.so"));
    println!("cargo::rustc-env=EMBED_SHIM={}", shim.display());
    println!("cargo::rustc-env=EMBED_ENTRY={}", built.join("libgemini_entry.so").display());
    println!("cargo::rustc-env=EMBED_TEST_DRIVER={}", built.join("libfake_cuda.so").display());
    println!("cargo::rustc-env=EMBED_TEST_LOAD={}", built.join("cuda-load").display());
    println!("cargo::rustc-env=EMBED_PROBE={}", built.join("gpu-probe").display());
    Ok(())
}

//! The demo's second part: a job with CPU and GPU phases, through the real shim on the test driver.

use std::ffi::OsString;

use anyhow::{Context, Result};
use ration_agent::{install_file, loadable_temp_dir};
use ration_shim_embed::{TEST_DRIVER, TEST_LOAD};

use super::{comparison, under_budget};
use crate::output::say;

const TOKENS: &str = "90";
/// Both phases cost the same, so the default even split is the best fixed one.
const JOB: &str = "phases --rounds 2 --cpu-ms 1200 --gpu-ms 400";

pub fn run() -> Result<()> {
    say(
        "2. CPU and GPU. The GPU is SIMULATED by Ration's test driver; the CPU and the shim are real.",
    )?;
    say(format!(
        "A job twice does 1.2 s of CPU work and then 0.4 s of GPU work, and has {TOKENS} tokens."
    ))?;
    let dir = loadable_temp_dir()?;
    let load = dir.path().join("cuda-load");
    install_file(&dir.path().join("libcuda.so.1"), TEST_DRIVER)?;
    install_file(&load, TEST_LOAD)?;
    let setting = |name: &str| OsString::from(format!("{name}={}", dir.path().display()));
    let mut job: Vec<OsString> = "env -u CUDA_VISIBLE_DEVICES -u NVIDIA_VISIBLE_DEVICES"
        .split(' ')
        .map(Into::into)
        .collect();
    job.extend([setting("LD_LIBRARY_PATH"), setting("FAKE_CUDA_DIR"), load.into()]);
    job.extend(JOB.split(' ').map(Into::into));

    let finish = |title, policy| {
        let mut seconds = 0.0;
        under_budget(title, &["--tokens", TOKENS, "--policy", policy], &job, |line| {
            seconds = serde_json::from_str::<serde_json::Value>(line)?["wall_s"]
                .as_f64()
                .context("no time in the result")?;
            Ok(format!("finished in {seconds:.2} s"))
        })?;
        anyhow::Ok(seconds)
    };
    let (fixed, rationed) = (finish("static split", "static")?, finish("Ration", "adaptive")?);
    Ok(say(format!(
        "Ration let it spend the whole budget on whichever was busy: {}.",
        comparison(fixed, rationed)
    ))?)
}

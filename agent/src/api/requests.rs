//! Checking a request before anything is changed: who asks, for what terms, with which GPU files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_policy::{Percent, Terms};
use ration_proto::v1;

use crate::config::{AskedTerms, Config};
use crate::host::gpu::Gpus;
use crate::model::{ErrorKind, Format, GpuSource, OnFile, Result, check_name};
use crate::runtime::Handle;
use crate::sources::local::{Admitted, Caller};

/// Gemini 1.x has no lock around a reload, and NVML samples slowly, so it is steered at this pace.
const GEMINI_1_INTERVAL: Duration = Duration::from_secs(1);
/// The room for a name in Gemini 1.x's requests.
const LONGEST_GEMINI_CLIENT: usize = 47;

/// The terms that a request asks for, with the settings' defaults for what it leaves out.
pub fn resolve_terms(asked: &v1::Terms, config: &Config) -> Result<Terms> {
    let time = |what: &str, seconds: Option<f64>| {
        let invalid =
            |seconds| ErrorKind::Invalid.because(format!("the {what} cannot be {seconds} seconds"));
        seconds
            .map(|seconds| Duration::try_from_secs_f64(seconds).map_err(|_| invalid(seconds)))
            .transpose()
    };
    let reservation = asked.reservation.try_into()?;
    let asked = AskedTerms {
        policy: (!asked.policy.is_empty()).then(|| asked.policy.parse()).transpose()?,
        cpu: [asked.cpu_floor_percent, asked.cpu_ceiling_percent].map(|it| it.map(Percent)),
        gpu: [asked.gpu_floor_percent, asked.gpu_ceiling_percent].map(|it| it.map(Percent)),
        bank: time("bank", asked.bank_seconds)?,
        interval: time("interval", asked.interval_seconds)?,
        static_cpu_share: asked.static_cpu_share_percent,
        static_v: asked.static_v,
    };
    config.resolve(reservation, asked)
}

pub(super) fn admit(
    handle: &Handle,
    caller: Caller,
    name: &str,
    asked: Option<&v1::Terms>,
    files: Option<&v1::GpuFiles>,
    force: bool,
) -> Result<Admitted> {
    check_name("a pod's name", name, 253, "._-@")?;
    let asked = asked.ok_or_else(|| ErrorKind::Invalid.because("the request has no terms"))?;
    let mut terms = resolve_terms(asked, &handle.config())?;
    if !caller.is_operator() {
        handle.config().check_allowed(&terms, asked.full_queue)?;
    }
    let gpu = files.map(|files| gpu_source(files, name, caller, handle.gpus())).transpose()?;
    if matches!(gpu, Some(GpuSource::Gemini { format: Format::Gemini1, .. })) {
        terms.interval = terms.decision_interval().or(Some(GEMINI_1_INTERVAL));
    }
    if force {
        caller.must_be_operator("book past the node's tokens")?;
    }
    Ok(Admitted { name: name.to_owned(), terms, full_queue: asked.full_queue, gpu, force })
}

pub(super) fn absolute(path: &str) -> Result<&Path> {
    let relative = || ErrorKind::Invalid.because(format!("the path {path:?} must be absolute"));
    Some(Path::new(path)).filter(|path| path.is_absolute()).ok_or_else(relative)
}

fn existing(path: &str) -> Result<Option<PathBuf>> {
    (!path.is_empty()).then(|| absolute(path)?.canonicalize().on("find", path.as_ref())).transpose()
}

fn gpu_source(files: &v1::GpuFiles, pod: &str, caller: Caller, gpus: &Gpus) -> Result<GpuSource> {
    let invalid = |why: &str| Err(ErrorKind::Invalid.because(why));
    if !files.gpu.is_empty() {
        check_name("a GPU's index or UUID", &files.gpu, 64, "-")?;
    }
    let gpu = gpus.identify(&files.gpu)?;
    // Each name adds a GPU's worth of tokens to the node.
    if gpu != "0" && gpus.devices().is_empty() {
        caller.must_be_operator("name a GPU that NVML does not list")?;
    }
    let (format, file) = match (existing(&files.gemini1_file)?, existing(&files.gemini2_file)?) {
        (Some(file), None) => (Format::Gemini1, file),
        (None, Some(file)) => (Format::Gemini2, file),
        (Some(_), Some(_)) => {
            return invalid("a pod can have a Gemini 1.x file or a Gemini 2 file, not both");
        }
        (None, None) => {
            let Some(dir) = existing(&files.directory)? else {
                return invalid("no GPU files are named");
            };
            if files.memory_cap_bytes.is_some() {
                return invalid("KuScale's GPU files cannot carry a memory cap");
            }
            return Ok(GpuSource::Files {
                gpu,
                dir,
                owner: (!caller.is_operator()).then_some(caller.uid),
            });
        }
    };
    caller.must_be_operator("have a Gemini file written")?;
    let client = if files.gemini_client.is_empty() { pod } else { &files.gemini_client };
    check_name("a Gemini client's name", client, LONGEST_GEMINI_CLIENT, "._-@/")?;
    let (client, memory_cap_bytes) = (client.to_owned(), files.memory_cap_bytes);
    Ok(GpuSource::Gemini {
        gpu,
        format,
        file,
        client,
        memory_cap_bytes,
        usage_dir: existing(&files.directory)?,
    })
}

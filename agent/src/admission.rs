//! Checking a request before anything is changed: who asks, for what terms, with which GPU files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_policy::{Bounds, Percent, PolicyKind, Terms};
use ration_proto::v1;

use crate::config::Config;
use crate::error::{ErrorKind, OnFile, Result};
use crate::gpu::{Format, GpuSource, Gpus};
use crate::record::KubernetesPod;

/// Gemini 1.x has no lock around a reload, and NVML samples slowly, so it is steered at this pace.
const GEMINI_1_INTERVAL: Duration = Duration::from_secs(1);
/// The room for a name in Gemini 1.x's requests.
const LONGEST_GEMINI_CLIENT: usize = 47;

/// Who is asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
}

impl Caller {
    /// This process, for an agent that runs inside it.
    pub fn myself() -> Self {
        Self { uid: nix::unistd::geteuid().as_raw(), pid: std::process::id() }
    }

    /// Root, or whoever runs the agent: they could do anything that it does anyway.
    pub(crate) fn is_operator(self) -> bool {
        self.uid == 0 || self.uid == Self::myself().uid
    }

    pub(crate) fn must_be_operator(self, to: &str) -> Result<()> {
        if self.is_operator() {
            Ok(())
        } else {
            Err(ErrorKind::Denied.because(format!("only root may {to}")))
        }
    }

    /// The command that `ration run` starts is its child, and nobody else's process can be.
    pub(crate) fn must_be_parent_of(self, pid: u32) -> Result<()> {
        let status = i32::try_from(pid)
            .ok()
            .and_then(|pid| procfs::process::Process::new(pid).ok()?.status().ok());
        let is_child = status.is_some_and(|status| {
            u32::try_from(status.ppid) == Ok(self.pid)
                && (self.is_operator() || status.euid == self.uid)
        });
        let refusal =
            format!("process {pid} is not the caller's own child, as the agent sees processes");
        if is_child { Ok(()) } else { Err(ErrorKind::Denied.because(refusal)) }
    }
}

pub(crate) fn check_name(what: &str, name: &str, longest: usize, extra: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || extra.contains(c);
    if name.len() <= longest
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
    {
        return Ok(());
    }
    let name: String = name.chars().take(60).collect();
    Err(ErrorKind::Invalid.because(format!(
        "{what} must be 1 to {longest} letters, digits or {extra:?}, and start with a letter or digit, not {name:?}"
    )))
}

/// The terms that a request asks for, with the settings' defaults for what it leaves out.
pub fn resolve_terms(asked: &v1::Terms, config: &Config) -> Result<Terms> {
    let defaults = config.defaults.terms(asked.reservation.try_into()?);
    let time = |what: &str, seconds: Option<f64>| {
        let invalid =
            |seconds| ErrorKind::Invalid.because(format!("the {what} cannot be {seconds} seconds"));
        seconds
            .map(|seconds| Duration::try_from_secs_f64(seconds).map_err(|_| invalid(seconds)))
            .transpose()
    };
    let bounds = |floor: Option<f64>, ceiling: Option<f64>, default: Bounds| Bounds {
        floor: Percent(floor.unwrap_or(
            ceiling.map_or(default.floor.0, |ceiling| default.floor.0.min(ceiling).max(0.1)),
        )),
        ceiling: ceiling.map(Percent),
    };
    let terms = Terms {
        policy: if asked.policy.is_empty() { defaults.policy } else { asked.policy.parse()? },
        cpu: bounds(asked.cpu_floor_percent, asked.cpu_ceiling_percent, defaults.cpu),
        gpu: bounds(asked.gpu_floor_percent, asked.gpu_ceiling_percent, defaults.gpu),
        bank: time("bank", asked.bank_seconds)?.unwrap_or(defaults.bank),
        interval: time("interval", asked.interval_seconds)?,
        static_cpu_share: asked.static_cpu_share_percent.unwrap_or(defaults.static_cpu_share),
        static_v: asked.static_v.unwrap_or(defaults.static_v),
        reservation: defaults.reservation,
    };
    terms.check()?;
    Ok(terms)
}

/// Refuses what could mint tokens, unless the settings allow it to tenants.
pub(crate) fn check_allowed(terms: &Terms, full_queue: bool, config: &Config) -> Result<()> {
    let defaults = config.defaults.terms(terms.reservation);
    let kuscale = terms.policy == PolicyKind::Kuscale && defaults.policy != PolicyKind::Kuscale;
    let (what, setting) = if kuscale && !config.allow.kuscale {
        ("the kuscale policy", "allow.kuscale")
    } else if full_queue && !config.allow.full_queue {
        ("a full queue at start", "allow.full_queue")
    } else if terms.bank > defaults.bank.max(config.allow.bank.unwrap_or_default()) {
        ("so large a bank", "allow.bank")
    } else {
        return Ok(());
    };
    Err(ErrorKind::Denied
        .because(format!("{what} can mint tokens, and the agent's {setting} does not allow it")))
}

/// A new pod's name, terms and GPU, found to be in order.
pub(crate) struct Admitted {
    pub(crate) name: String,
    pub(crate) terms: Terms,
    pub(crate) full_queue: bool,
    pub(crate) gpu: Option<GpuSource>,
    pub(crate) kubernetes: Option<KubernetesPod>,
    pub(crate) unit: Option<String>,
}

pub(crate) fn admit(
    name: &str,
    asked: Option<&v1::Terms>,
    files: Option<&v1::GpuFiles>,
    caller: Caller,
    config: &Config,
    gpus: &Gpus,
) -> Result<Admitted> {
    check_name("a pod's name", name, 253, "._-@")?;
    let asked = asked.ok_or_else(|| ErrorKind::Invalid.because("the request has no terms"))?;
    let mut terms = resolve_terms(asked, config)?;
    if !caller.is_operator() {
        check_allowed(&terms, asked.full_queue, config)?;
    }
    let gpu = files.map(|files| gpu_source(files, name, caller, gpus)).transpose()?;
    if matches!(gpu, Some(GpuSource::Gemini { format: Format::Gemini1, .. })) {
        terms.interval = terms.decision_interval().or(Some(GEMINI_1_INTERVAL));
    }
    Ok(Admitted {
        name: name.to_owned(),
        terms,
        full_queue: asked.full_queue,
        gpu,
        kubernetes: None,
        unit: None,
    })
}

pub(crate) fn absolute(path: &str) -> Result<&Path> {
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

//! Pods that someone on this machine asks for: a cgroup that exists, or a command that needs one.

mod caller;

use std::path::Path;

use ration_policy::Terms;

pub(crate) use self::caller::Caller;
use crate::host::cgroup::{self, Mounts};
use crate::model::{Cgroup, Command, ErrorKind, GpuSource, NewPod, Origin, PodView, Result, Spec};
use crate::runtime::Handle;

/// A new pod's name, terms and GPU, found to be in order for whoever asks.
pub(crate) struct Admitted {
    pub(crate) name: String,
    pub(crate) terms: Terms,
    pub(crate) full_queue: bool,
    pub(crate) gpu: Option<GpuSource>,
    pub(crate) force: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Cgroup(&'a Path),
    Unit(&'a str),
    Process(u32),
}

impl Admitted {
    /// Steers a running workload. Returns the pod, and what the caller should know.
    pub(crate) fn add(self, handle: &Handle, target: Target) -> Result<(PodView, Vec<String>)> {
        let mounts = Mounts::read()?;
        let (cgroup, origin) = match target {
            Target::Cgroup(dir) => (mounts.by_dir(dir)?, Origin::Adopted),
            Target::Process(pid) => (mounts.by_pid(pid)?, Origin::Adopted),
            Target::Unit(unit) => {
                (mounts.by_unit(unit, !handle.config().observe)?, Origin::Unit(unit.to_owned()))
            }
        };
        let pids = cgroup::pids(&cgroup);
        if pids.contains(&std::process::id()) {
            return Err(ErrorKind::Invalid.because(format!(
                "the agent itself runs in {}, and cannot steer its own limit",
                cgroup.dir().display()
            )));
        }
        let mut warnings = Vec::new();
        if self.gpu.is_none() {
            warnings.push("no GPU limit can be enforced on a process that started without the shim; only CPU is limited, and any GPU use is paid for from the same tokens".to_owned());
        }
        if let (Target::Process(_), count @ 2..) = (target, pids.len()) {
            warnings
                .push(format!("the budget covers all {count} processes in that process's cgroup"));
        }
        Ok((self.enrol(handle, cgroup, origin)?, warnings))
    }

    /// Moves the caller's child `pid` into a new cgroup, and steers that.
    pub(crate) fn start(self, handle: &Handle, caller: Caller, pid: u32) -> Result<PodView> {
        let created = cgroup::create_around(pid, caller.pid, !caller.is_operator())?;
        let pod = self.enrol(handle, created.cgroup.clone(), Origin::Run(created.clone()));
        pod.inspect_err(|_| drop(cgroup::remove_created(&created)))
    }

    fn enrol(self, handle: &Handle, cgroup: Cgroup, origin: Origin) -> Result<PodView> {
        let Self { name, terms, full_queue, gpu, force } = self;
        let spec = Spec { gpu, ..Spec::new(&name, terms, cgroup, origin) };
        handle.ask_for_pod(Command::Add(NewPod { spec, full_queue, force }.into()))
    }
}

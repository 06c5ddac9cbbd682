//! Pods that someone on this machine asks for: a cgroup that exists, a command or a login.

mod caller;

use std::path::{Path, PathBuf};

use ration_policy::Terms;

pub(crate) use self::caller::Caller;
use crate::host::cgroup::{self, Mounts, Newcomer};
use crate::model::{
    Cgroup, Command, ErrorKind, GpuSource, Job, Member, NewPod, Origin, PodView, Result, Spec,
    Wishes,
};
use crate::runtime::Handle;

/// All of a new pod but its cgroup, found to be in order for whoever asks.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub(crate) name: String,
    pub(crate) terms: Terms,
    pub(crate) full_queue: bool,
    pub(crate) gpu: Option<GpuSource>,
    pub(crate) force: bool,
    pub(crate) job: Job,
    pub(crate) member: Option<Member>,
    pub(crate) wishes: Wishes,
}

/// The pod whose cgroup a process is in.
pub(crate) fn pod_around(handle: &Handle, pid: u32) -> Result<Option<PodView>> {
    let (around, node) = (Mounts::read()?.around(pid)?, handle.look()?.node);
    Ok(node.pods.iter().find(|pod| around.dir().starts_with(pod.spec.cgroup.dir())).cloned())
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

    /// Moves the caller's child `pid` into a new cgroup, and steers that. It may be `within` a pod.
    pub(crate) fn start(
        self,
        handle: &Handle,
        caller: Caller,
        pid: u32,
        within: Option<&Spec>,
    ) -> Result<PodView> {
        if self.wishes.waits {
            // Making a cgroup and moving a process take too long to do on every try.
            let nowhere = Cgroup::V2 { dir: PathBuf::new() };
            handle.ask(Command::Wait(self.clone().into_pod(nowhere, Origin::Adopted)))?;
        }
        self.create(handle, caller, [pid, caller.pid], within)
    }

    /// Steers the session of the process `pid`.
    pub(crate) fn log_in(
        self,
        handle: &Handle,
        caller: Caller,
        pid: u32,
        within: Option<&Spec>,
    ) -> Result<PodView> {
        match Mounts::read()?.session_scope(pid, self.job.owner.uid)? {
            Some(scope) => self.enrol(handle, scope, Origin::Adopted),
            None => self.create(handle, caller, [pid, pid], within),
        }
    }

    fn create(
        self,
        handle: &Handle,
        caller: Caller,
        [pid, runner]: [u32; 2],
        within: Option<&Spec>,
    ) -> Result<PodView> {
        // Moving from one of an account's pods to another escapes nothing.
        let may_leave =
            |pod: &&Spec| pod.job.is_login || pod.member.is_some() && self.member.is_some();
        let beside = within.filter(may_leave).map(|pod| &pod.cgroup);
        let is_confined = !caller.is_operator();
        let created = cgroup::create_around(Newcomer { pid, runner, is_confined, beside })?;
        let pod = self.enrol(handle, created.cgroup.clone(), Origin::Run(created.clone()));
        pod.inspect_err(|_| drop(cgroup::remove_created(&created)))
    }

    fn into_pod(self, cgroup: Cgroup, origin: Origin) -> Box<NewPod> {
        let Self { name, terms, full_queue, gpu, force, job, member, wishes } = self;
        let spec = Spec { gpu, job, member, ..Spec::new(&name, terms, cgroup, origin) };
        NewPod { spec, full_queue, force, wishes, age: None }.into()
    }

    fn enrol(self, handle: &Handle, cgroup: Cgroup, origin: Origin) -> Result<PodView> {
        handle.ask_for_pod(Command::Add(self.into_pod(cgroup, origin)))
    }
}

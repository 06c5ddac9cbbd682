//! The API's changes, as commands.

use ration_policy::Reservation;
use ration_proto::v1::{self, add_pod_request, command, start_pod_request::Gpu};

use super::requests::{absolute, admit};
use super::view::Viewer;
use crate::host::gpu::install_library;
use crate::model::{Change, Command, ErrorKind, GpuSource, Removal, Result, ShimSource};
use crate::runtime::Handle;
use crate::sources::kubernetes;
use crate::sources::local::{Caller, Target};

pub(super) fn add(
    handle: &Handle,
    request: &v1::AddPodRequest,
    caller: Caller,
) -> Result<v1::AddPodResponse> {
    caller.must_be_operator("adopt a running workload; start it with `ration run` instead")?;
    let v1::AddPodRequest { name, terms, gpu_files, force, target } = request;
    let admitted = admit(handle, caller, name, terms.as_ref(), gpu_files.as_ref(), *force)?;
    let target = match target {
        Some(add_pod_request::Target::Cgroup(dir)) => Target::Cgroup(absolute(dir)?),
        Some(add_pod_request::Target::Unit(unit)) => Target::Unit(unit),
        Some(add_pod_request::Target::Pid(pid)) => Target::Process(*pid),
        None => return Err(ErrorKind::Invalid.because("name a cgroup, a unit or a process")),
    };
    let (pod, warnings) = admitted.add(handle, target)?;
    let pod = Viewer::of(handle).pod(&pod);
    tracing::info!(
        pod = name,
        uid = caller.uid,
        tokens = pod.reservation,
        cgroup = pod.cgroup,
        "added"
    );
    Ok(v1::AddPodResponse { pod: Some(pod), warnings })
}

pub(super) fn start(
    handle: &Handle,
    request: &v1::StartPodRequest,
    caller: Caller,
) -> Result<v1::StartPodResponse> {
    let v1::StartPodRequest { name, terms, pid, gpu, force } = request;
    let files = if let Some(Gpu::GpuFiles(files)) = gpu { Some(files) } else { None };
    let mut admitted = admit(handle, caller, name, terms.as_ref(), files, *force)?;
    caller.must_be_parent_of(*pid)?;
    let (config, mut response) = (handle.config(), v1::StartPodResponse::default());
    if let Some(Gpu::Shim(shim)) = gpu.as_ref().filter(|_| !config.observe) {
        let dir = config.shim_dir().join(format!("run-{pid}"));
        response.shim_library = install_library(&config.shim_dir())?.display().to_string();
        response.shim_directory = dir.display().to_string();
        let source = ShimSource::at(dir, shim.block_on_sync.unwrap_or(config.shim.block_on_sync));
        admitted.gpu =
            Some(GpuSource::Shim(ShimSource { memory_cap_bytes: shim.memory_cap_bytes, ..source }));
    }
    let pod = Viewer::of(handle).pod(&admitted.start(handle, caller, *pid)?);
    tracing::info!(
        pod = name,
        uid = caller.uid,
        tokens = pod.reservation,
        cgroup = pod.cgroup,
        "started"
    );
    Ok(v1::StartPodResponse { pod: Some(pod), ..response })
}

/// Reserves, pauses or resumes, for a caller who is known to be allowed.
pub(super) fn change(handle: &Handle, command: &v1::Command) -> Result<v1::Pod> {
    let &v1::Command { pod: ref name, ref who, force, change, .. } = command;
    let change = match change {
        Some(command::Change::Reservation(tokens)) => {
            Change::Reserve { reservation: Some(Reservation::try_from(tokens)?), force }
        }
        Some(command::Change::Reset(_)) => Change::Reserve { reservation: None, force },
        Some(command::Change::Paused(paused)) => Change::Pause(paused),
        None => return Err(ErrorKind::Invalid.because("this agent does not know that change")),
    };
    let pod =
        Viewer::of(handle).pod(&handle.ask_for_pod(Command::Change(name.clone(), change.into()))?);
    tracing::info!(pod = name, who, tokens = pod.reservation, state = pod.state, "changed");
    Ok(pod)
}

/// Frees one pod, or all of them.
pub(super) fn remove(
    handle: &Handle,
    request: &v1::RemovePodsRequest,
    caller: Caller,
) -> Result<v1::RemovePodsResponse> {
    if request.all != request.name.is_empty() {
        return Err(ErrorKind::Invalid.because("name one pod, or ask for all of them"));
    }
    if request.all {
        caller.must_be_operator("remove every pod")?;
    }
    let removal = if request.all { Removal::All } else { Removal::Named(request.name.clone()) };
    let (answer, viewer) = (handle.ask(Command::Remove(removal))?, Viewer::of(handle));
    if request.all {
        kubernetes::free_unclaimed(handle);
    }
    answer
        .pods
        .iter()
        .for_each(|pod| tracing::info!(pod = pod.spec.name, uid = caller.uid, "removed"));
    let pods = answer.pods.iter().map(|pod| viewer.pod(pod)).collect();
    Ok(v1::RemovePodsResponse {
        pods,
        warnings: answer.warnings,
        not_yet_freed: answer.not_yet_freed,
    })
}

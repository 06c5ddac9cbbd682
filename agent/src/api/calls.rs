//! The API's changes to pods that are there, and adopting one.

use ration_policy::Reservation;
use ration_proto::v1::{self, add_pod_request, command};

use super::requests::{Request, absolute, admit, choose_account};
use super::view::Viewer;
use crate::host::users;
use crate::model::{Asker, Change, Command, ErrorKind, Figure, Planned, Removal, Result};
use crate::runtime::Handle;
use crate::sources::kubernetes;
use crate::sources::local::{Caller, Target};

pub(super) fn add(
    handle: &Handle,
    request: &v1::AddPodRequest,
    caller: Caller,
) -> Result<v1::AddPodResponse> {
    caller.must_be_operator("adopt a running workload; start it with `ration run` instead")?;
    let v1::AddPodRequest { name, terms, gpu_files, force, target, account, labels } = request;
    let owner = users::user(caller.uid);
    let named =
        (!account.is_empty()).then(|| choose_account(&handle.config(), caller, &owner, account));
    let (terms, files, account) =
        (terms.as_ref(), gpu_files.as_ref(), named.transpose()?.flatten());
    let request = Request { name, terms, files, force: *force, owner, account, labels };
    let (admitted, mut warnings) = admit(handle, caller, request)?;
    let target = match target {
        Some(add_pod_request::Target::Cgroup(dir)) => Target::Cgroup(absolute(dir)?),
        Some(add_pod_request::Target::Unit(unit)) => Target::Unit(unit),
        Some(add_pod_request::Target::Pid(pid)) => Target::Process(*pid),
        None => return Err(ErrorKind::Invalid.because("name a cgroup, a unit or a process")),
    };
    let (pod, more) = admitted.add(handle, target)?;
    warnings.extend(more);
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

/// Reserves, pauses or resumes.
pub(super) fn change(handle: &Handle, command: &v1::Command, asker: Asker) -> Result<v1::Pod> {
    let &v1::Command { pod: ref name, ref who, force, ref change, .. } = command;
    let change = match change.clone() {
        Some(command::Change::Reservation(tokens)) => {
            Change::Reserve { reservation: Some(Reservation::try_from(tokens)?), force }
        }
        Some(command::Change::Reset(_)) => Change::Reserve { reservation: None, force },
        Some(command::Change::Paused(paused)) => Change::Pause(paused),
        Some(command::Change::Planned(asked)) => {
            let v1::PlannedReservation { pod_uid, from_revision, revision, plan, plan_uid, .. } =
                asked;
            let tokens = asked.tokens.map(Reservation::try_from).transpose()?;
            let figure = tokens.map(|tokens| Figure { tokens, plan, plan_uid });
            Change::Plan { uid: pod_uid, from_revision, to: Planned { figure, revision } }
        }
        None => return Err(ErrorKind::Invalid.because("this agent does not know that change")),
    };
    let pod = Viewer::of(handle).pod(&handle.ask_for_pod(Command::Change(
        name.clone(),
        change.into(),
        asker,
    ))?);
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
    let asker = caller.asker();
    let namesake = handle.pod(&v1::Pod::namesake(&request.name, asker.name()));
    let own = namesake.ok().filter(|pod| pod.spec.job.owner.uid == caller.uid);
    let name = own.map_or(request.name.clone(), |pod| pod.spec.name.clone());
    let removal = if request.all { Removal::All } else { Removal::Named(name, asker) };
    let (answer, viewer) = (handle.ask(Command::Remove(removal))?, Viewer::of(handle));
    if request.all {
        kubernetes::free_unclaimed(handle);
    }
    answer
        .pods
        .iter()
        .for_each(|pod| tracing::info!(pod = pod.spec.name, uid = caller.uid, "removed"));
    let pods = answer.pods.iter().map(|pod| viewer.pod(pod)).collect();
    let lost = answer.pods.iter().filter(|pod| pod.spec.is_lost()).map(|pod| pod.spec.name.clone());
    Ok(v1::RemovePodsResponse {
        pods,
        lost: lost.collect(),
        warnings: answer.warnings,
        not_yet_freed: answer.not_yet_freed,
    })
}

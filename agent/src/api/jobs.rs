//! The start and the end of a command, and the start of a login.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use ration_proto::v1::{self, start_pod_request::Gpu};

use super::requests::{Request, admit, choose_account, show_command};
use super::view::Viewer;
use crate::config::{Config, user_id};
use crate::host::gpu::{install_library, preload_in};
use crate::host::{cgroup, users};
use crate::model::{
    Asker, Change, Command, Error, ErrorKind, GpuSource, PodView, Removal, Result, ShimSource,
    Wishes,
};
use crate::runtime::Handle;
use crate::sources::local::{Admitted, Caller, pod_around};

/// A command's children may need a moment to follow it, as after Ctrl-C. They get this many looks.
const LAST_LOOKS: (u32, Duration) = (10, Duration::from_millis(10));

pub(super) fn start(
    handle: &Handle,
    request: &v1::StartPodRequest,
    caller: Caller,
) -> Result<v1::StartPodResponse> {
    let &v1::StartPodRequest { ref name, ref gpu, ref labels, pid, force, .. } = request;
    let (config, uid) = (handle.config(), request.owner_uid.unwrap_or(caller.uid));
    if uid != caller.uid {
        caller.must_be_operator("start a command for another user")?;
    }
    let (owner, terms) = (users::user(uid), request.terms.as_ref());
    let account = choose_account(&config, caller, &owner, &request.account)?;
    let files = if let Some(Gpu::GpuFiles(files)) = gpu { Some(files) } else { None };
    let (mut admitted, warnings) =
        admit(handle, caller, Request { name, terms, files, force, owner, account, labels })?;
    caller.must_be_parent_of(pid)?;
    let shim = if let Some(Gpu::Shim(shim)) = gpu { Some(shim) } else { None };
    if !caller.is_operator() {
        check_gpus(&config, &admitted, shim, request.gpus)?;
    }
    shim.map(|shim| give_shim(&config, &mut admitted, shim, &format!("run-{pid}"))).transpose()?;

    // Only memory that was asked for is booked on a guess: most commands never open a GPU.
    let is_capped = shim.is_some_and(|shim| shim.memory_cap_bytes.is_some());
    let (gpus, visible) = (request.gpus as usize, request.visible_gpus.trim());
    let named = visible.split(',').map_while(|gpu| handle.gpus().identify(gpu.trim()).ok());
    let among = match gpus {
        0 => is_capped.then(|| named.take(1).collect()),
        _ => (!visible.is_empty()).then(|| named.collect()),
    };
    let (since, runner) = (users::start_time(pid), Some(caller.pid));
    admitted.wishes = Wishes { gpus, among, since, runner, waits: request.wait };
    (admitted.job.command, admitted.job.pid) = (show_command(&request.command), Some(pid));

    let within = pod_around(handle, pid)?;
    // The caller asks again if an agent died before it had answered.
    let pod = match within.clone().filter(|pod| is_run_by(pod, caller)) {
        Some(pod) => pod,
        None => admitted.start(handle, caller, pid, within.as_ref().map(|pod| &*pod.spec))?,
    };
    Ok(v1::StartPodResponse { warnings, ..started(handle, &pod) })
}

fn is_run_by(pod: &PodView, caller: Caller) -> bool {
    let job = &pod.spec.job;
    let is_theirs = !job.is_login && (caller.is_operator() || job.owner.uid == caller.uid);
    is_theirs && pod.spec.created().is_some_and(|created| created.runner == caller.pid)
}

/// Refuses a user what the settings keep from them.
fn check_gpus(config: &Config, pod: &Admitted, shim: Option<&v1::Shim>, count: u32) -> Result<()> {
    let account = pod.member.as_ref().map(|member| member.account.as_str());
    let [_, most_memory] = config.gpu_memory(account);
    let most_gpus = account.and_then(|name| config.account(name)?.max_gpus);
    let too_much =
        shim.and_then(|it| it.memory_cap_bytes).zip(most_memory).filter(|(it, most)| it > most);
    let why = if shim.is_none() && !config.allow.no_shim {
        "this command would have no shim, and the agent's allow.no_shim does not allow that"
            .to_owned()
    } else if let Some((asked, most)) = too_much {
        format!(
            "{} of GPU memory is more than the {} that you may have",
            ByteSize(asked),
            ByteSize(most)
        )
    } else if let Some(most) = most_gpus.filter(|most| count > *most) {
        format!("--gpus {count} is more than the account's max_gpus of {most}")
    } else {
        return Ok(());
    };
    Err(ErrorKind::Denied.because(why))
}

fn give_shim(config: &Config, pod: &mut Admitted, asked: &v1::Shim, dir: &str) -> Result<()> {
    if config.observe {
        return Ok(());
    }
    install_library(&config.shim_dir())?;
    let [usual, _] = config.gpu_memory(pod.member.as_ref().map(|it| it.account.as_str()));
    let block_on_sync = asked.block_on_sync.unwrap_or(config.shim.block_on_sync);
    let source = ShimSource::at(config.shim_dir().join(dir), block_on_sync);
    let memory_cap_bytes = asked.memory_cap_bytes.or(usual);
    pod.gpu = Some(GpuSource::Shim(ShimSource { memory_cap_bytes, ..source }));
    Ok(())
}

fn started(handle: &Handle, pod: &PodView) -> v1::StartPodResponse {
    let (spec, shim_dir) = (&pod.spec, pod.spec.shim().map(|shim| &shim.dir));
    let (tokens, cgroup) = (spec.income().get(), spec.cgroup.dir().display());
    tracing::info!(pod = spec.name, uid = spec.job.owner.uid, tokens, %cgroup, "started");
    let picked = |uuid: &String| spec.booking.is_picked && spec.booking.gpus.contains(uuid);
    let gpus = handle.gpus().devices().into_iter().filter(|gpu| picked(&gpu.uuid));
    v1::StartPodResponse {
        pod: Some(Viewer::of(handle).pod(pod)),
        shim_library: shim_dir.and_then(|it| it.parent()).map(preload_in).unwrap_or_default(),
        shim_directory: shim_dir.map(|it| it.display().to_string()).unwrap_or_default(),
        gpus: gpus.map(|gpu| gpu.index).collect(),
        warnings: Vec::new(),
    }
}

pub(super) fn finish(
    handle: &Handle,
    &v1::FinishPodRequest { ref name, exit_status }: &v1::FinishPodRequest,
    caller: Caller,
) -> Result<v1::FinishPodResponse> {
    let pod = Some(handle.pod(name)?).filter(|pod| is_run_by(pod, caller));
    let PodView { id, spec, .. } = pod.ok_or_else(|| Error::unknown_pod(name))?;
    let mut left = cgroup::pids(&spec.cgroup).len();
    for _ in 0..LAST_LOOKS.0 {
        if left > 0 {
            std::thread::sleep(LAST_LOOKS.1);
            left = cgroup::pids(&spec.cgroup).len();
        }
    }
    let mut answer = handle.ask(match left {
        0 => Command::Remove(Removal::Finished(id, exit_status)),
        _ => Command::Change(name.clone(), Change::Exit(exit_status).into(), Asker::root()),
    })?;
    tracing::info!(pod = name, exit_status, left, "finished");
    let stuck = answer
        .not_yet_freed
        .iter()
        .map(|_| "the command's cgroup cannot be freed at present".into());
    answer.warnings.extend(stuck);
    Ok(v1::FinishPodResponse {
        pod: answer.pods.first().map(|pod| Viewer::of(handle).pod(pod)),
        warnings: answer.warnings,
        processes: left.try_into().unwrap_or(u32::MAX),
    })
}

pub(super) fn log_in(
    handle: &Handle,
    &v1::StartLoginRequest { pid, ref user }: &v1::StartLoginRequest,
    caller: Caller,
) -> Result<v1::StartPodResponse> {
    let (config, uid) =
        (handle.config(), if user.is_empty() { caller.uid } else { user_id(user)? });
    if uid != caller.uid {
        caller.must_be_operator("start another user's login")?;
    }
    caller.must_descend_from(pid)?;
    let owner = users::user(uid);
    let mut accounts = config.accounts_of(&owner, &users::groups(uid, caller.pid)).into_iter();
    let account = accounts.find(|name| config.account(name).is_some_and(|it| it.login));
    let within = pod_around(handle, pid)?;
    // A login shell inside a job, or inside a session that is covered already, stays where it is.
    let covering =
        within.as_ref().filter(|pod| !pod.spec.job.is_login || pod.spec.job.owner.uid == uid);
    if account.is_none() || covering.is_some() {
        let own = covering.filter(|pod| pod.spec.job.is_login);
        return Ok(own.map(|pod| started(handle, pod)).unwrap_or_default());
    }
    let (name, terms, labels) = (&format!("login-{pid}"), v1::Terms::default(), &BTreeMap::new());
    // Only `adaptive` saves what an idle shell does not use.
    let terms = Some(&v1::Terms { policy: "adaptive".to_owned(), ..terms });
    let request = Request { name, terms, files: None, force: false, owner, account, labels };
    let (mut admitted, _) = admit(handle, caller, request)?;
    give_shim(&config, &mut admitted, &v1::Shim::default(), name)?;
    let job = &mut admitted.job;
    (job.is_login, job.pid, job.command) =
        (true, Some(pid), show_command(&users::command_line(pid)));
    Ok(started(
        handle,
        &admitted.log_in(handle, caller, pid, within.as_ref().map(|pod| &*pod.spec))?,
    ))
}

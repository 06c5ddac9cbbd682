//! Runs the engine. One thread feeds it and carries out the effects that never wait. The others pass
//! through a second thread, which keeps the guard informed, to a third, which waits for disks. So they
//! happen in their order, and a disk that hangs stops neither the ticks nor the heartbeat.

mod handle;
mod message;
mod steering;
mod worker;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

pub(crate) use self::handle::Handle;
pub(crate) use self::message::Overview;
use self::steering::Steering;
use self::worker::Worker;
use crate::config::Config;
use crate::engine::Engine;
use crate::host::gpu::{Gpus, sweep_shims};
use crate::host::guard::{Guard, Placement};
use crate::host::ledger::Ledger;
use crate::host::state::Store;
use crate::host::{cgroup, now};
use crate::model::{Command, ErrorKind, Result, State};

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| ErrorKind::Failed.because(format!("cannot start a thread: {error}")))
}

/// Starts steering, and returns once the pods in `store` have been taken up.
pub(crate) fn start(config: Config, store: Store) -> Result<Handle> {
    let sweeps = !config.observe && !config.kubernetes.enabled;
    let state = store.load(now(), sweeps)?;
    if sweeps {
        let shims = state.pods.iter().chain(&state.leaving).filter_map(|pod| pod.spec.shim());
        sweep_shims(&config.shim_dir(), &Vec::from_iter(shims.map(|shim| &*shim.dir)));
    }
    let handle = resume(config, state, Some(store))?;
    if sweeps {
        // The stored pods' cgroups are claimed by now.
        cgroup::sweep::everywhere();
    }
    Ok(handle)
}

/// The same for the pods of `state`. With no store, nothing is stored and there is no ledger.
pub(crate) fn resume(mut config: Config, state: State, store: Option<Store>) -> Result<Handle> {
    let node = config.node_name()?;
    let jobs = state.pods.iter().chain(&state.leaving).map(|record| record.spec.job.id);
    let ledger =
        store.as_ref().map(|_| Ledger::new(&config.state_dir, config.ledger, jobs.collect()));
    if let Some(before) = state.slots_in_use().filter(|before| *before != config.node.gpu_slots) {
        tracing::warn!(
            "node.gpu_slots stays at {before} while pods hold slots: drain the node, then restart the agent"
        );
        config.node.gpu_slots = before;
    }
    let guard = Guard::new(match &store {
        None => Placement::Cleaner(config.shim_dir()),
        // A child would die with the agent's container.
        Some(_) if config.kubernetes.enabled => {
            Placement::Beside(config.socket.with_file_name("resting.json"))
        }
        Some(store) => Placement::Child(store.outlast_guard()),
    });
    let (config, gpus) = (Arc::new(config.clone()), Arc::new(Gpus::new(config.shim.lease)));
    let devices = gpus.devices();
    let engine = Engine::new(now(), config.clone(), Config::usable_cores(), devices, state);

    let ((inbox, messages), (tasks, for_relay), (relay, for_worker)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let worker = Worker {
        store,
        ledger,
        gpus: gpus.clone(),
        enforces: !config.observe,
        shim_dir: config.shim_dir(),
        inbox: inbox.clone(),
    };
    let problems = inbox.clone();
    let helpers = [
        spawn("heartbeat", move || worker::relay(guard, &for_relay, &relay, &problems))?,
        spawn("disk", move || worker.run(&for_worker))?,
    ];
    let (config, settings) = tokio::sync::watch::channel(config);
    let steering = Steering::new(engine, settings, gpus.clone(), tasks);
    spawn("steering", move || steering.run(&messages, helpers))?;

    let handle = Handle { inbox, config, gpus, node: node.into() };
    handle.ask(Command::TakeUp)?;
    handle.ask(Command::Checkpoint)?;
    Ok(handle)
}

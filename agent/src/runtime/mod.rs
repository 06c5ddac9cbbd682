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
use crate::host::gpu::Gpus;
use crate::host::guard::{Guard, Placement};
use crate::host::now;
use crate::host::state::Store;
use crate::model::{Command, ErrorKind, Result, State};

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| ErrorKind::Failed.because(format!("cannot start a thread: {error}")))
}

/// Starts steering, and returns once the pods in `store` have been taken up. With none, nothing is stored.
pub(crate) fn start(mut config: Config, store: Option<Store>) -> Result<Handle> {
    let node = config.node_name()?;
    let state = store.as_ref().map_or_else(|| Ok(State::default()), |store| store.load(now()))?;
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
    let worker =
        Worker { store, gpus: gpus.clone(), enforces: !config.observe, inbox: inbox.clone() };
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

//! The one way to the engine.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use tokio::sync::watch;

use super::message::{Message, Overview};
use crate::config::Config;
use crate::engine::Input;
use crate::host::gpu::Gpus;
use crate::host::job_id;
use crate::model::{Answer, Command, Error, ErrorKind, Notice, PodView, Result, State};

/// Sends commands and reads snapshots, from any thread. Whatever returns a `Result` blocks.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(super) inbox: Sender<Message>,
    pub(super) config: watch::Sender<Arc<Config>>,
    pub(super) gpus: Arc<Gpus>,
    pub(super) node: Arc<str>,
}

fn stopped() -> Error {
    ErrorKind::Failed.because("steering has stopped")
}

impl Handle {
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub(crate) fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    pub(crate) fn node_name(&self) -> &str {
        &self.node
    }

    fn call<T>(&self, message: impl FnOnce(Sender<Result<T>>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        let _ = self.inbox.send(message(reply));
        answer.recv().map_err(|_| stopped())?
    }

    /// A new pod is given its job's id here, since the engine has no calendar.
    pub(crate) fn ask(&self, mut command: Command) -> Result<Answer> {
        if let Command::Add(new) = &mut command {
            new.spec.job.id = job_id(Duration::ZERO);
        }
        self.call(|reply| Message::Ask(command, reply))
    }

    /// Adds or changes a pod, and returns it.
    pub(crate) fn ask_for_pod(&self, command: Command) -> Result<PodView> {
        self.ask(command)?.pods.pop().ok_or_else(stopped)
    }

    pub(crate) fn tell(&self, notice: Notice) {
        let _ = self.inbox.send(Message::Input(Input::Notice(notice)));
    }

    pub(crate) fn look(&self) -> Result<Overview> {
        self.call(Message::Look)
    }

    /// One pod. It is read at the next tick, so a caller who keeps asking sees every one.
    pub(crate) fn pod(&self, name: &str) -> Result<PodView> {
        self.tell(Notice::Watched(name.to_owned()));
        self.call(|reply| Message::Show(name.to_owned(), reply))
    }

    /// All that another agent would need to go on from here.
    pub(crate) fn state(&self) -> Result<State> {
        self.call(Message::State)
    }

    /// Fails if the steering thread has ended, and waits while it hangs.
    pub(crate) fn ping(&self) -> Result<()> {
        self.call(Message::Ping)
    }

    /// Takes what it can of new settings, and returns the keys of those that need a restart.
    pub(crate) fn reload(&self, new: &Config) -> Result<Vec<&'static str>> {
        let (next, left) = self.config().reloaded(new);
        self.config.send_replace(next.into());
        let _ =
            self.inbox.send(Message::Input(Input::Reload(self.config(), Config::usable_cores())));
        self.ping().map(|()| left)
    }

    /// Leaves every pod on its resting limits, stores the queues, and steers no more.
    pub(crate) fn stop(&self) -> Result<()> {
        self.call(Message::Stop)
    }

    /// Returns only if steering has stopped, since an agent that does not steer must not look alive.
    pub(crate) async fn failure(&self) -> Error {
        self.config.closed().await;
        stopped()
    }

    /// Does `work` off the async threads.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let handle = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&handle)).await;
        done.map_err(|error| ErrorKind::Failed.because(error))?
    }
}

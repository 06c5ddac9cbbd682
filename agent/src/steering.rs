//! The thread that owns the engine: it ticks on time, and does others' work in between.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Instant;

use crate::engine::Engine;
use crate::error::{ErrorKind, Result};

/// Work for the engine. Returns whether steering goes on.
type Job = Box<dyn FnOnce(&mut Engine) -> bool + Send>;

#[derive(Clone)]
pub(crate) struct Steering {
    jobs: Sender<Job>,
    has_loose_ends: Arc<AtomicBool>,
}

impl Steering {
    pub(crate) fn start(engine: Engine) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("steering".into());
        let has_loose_ends = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&has_loose_ends);
        thread.spawn(move || run(engine, &inbox, &flag)).map_err(|error| {
            ErrorKind::Failed.because(format!("cannot start a thread: {error}"))
        })?;
        Ok(Self { jobs, has_loose_ends })
    }

    /// As [`Engine::has_loose_ends`], without waking the thread.
    pub(crate) fn has_loose_ends(&self) -> bool {
        self.has_loose_ends.load(Relaxed)
    }

    /// Runs `work` between two ticks, and waits for its result. It must not wait for anything.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T> {
        self.send(true, work)
    }

    /// Runs `work` as the engine's last act, and returns once the engine's files are closed.
    pub(crate) fn finish<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T> {
        let result = self.send(false, work);
        // A job that is never run is dropped with the inbox, which outlives the engine.
        let _ = self.send(false, |_| ());
        result
    }

    fn send<T: Send + 'static>(
        &self,
        go_on: bool,
        work: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = mpsc::channel();
        let _ = self.jobs.send(Box::new(move |engine| {
            let _ = reply.send(work(engine));
            go_on
        }));
        result.recv().map_err(|_| ErrorKind::Failed.because("steering has stopped"))
    }
}

fn run(mut engine: Engine, inbox: &Receiver<Job>, has_loose_ends: &AtomicBool) {
    let mut due = Instant::now() + engine.interval();
    loop {
        let (now, interval) = (Instant::now(), engine.interval());
        if now >= due {
            engine.tick();
            // Ticks keep their phase against the CFS period. One that is very late is not made up for.
            due = if now - due < interval / 2 { due + interval } else { now + interval };
        }
        has_loose_ends.store(engine.has_loose_ends(), Relaxed);
        let go_on = match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(job) => job(&mut engine),
            Err(error) => error == RecvTimeoutError::Timeout,
        };
        if !go_on {
            return;
        }
    }
}

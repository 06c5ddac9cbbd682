//! A daemon's log. A thread of its own writes it, so that a reader who falls behind holds nothing up.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};

/// How many lines may wait for the reader. Later ones are dropped.
const WAITING_LINES: usize = 4096;
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

/// Writes out the lines that still wait when it is dropped.
#[must_use]
pub struct Log(Option<WorkerGuard>);

/// Sends the log to stderr.
pub fn start_logging() -> nix::Result<Log> {
    log_to(io::stderr())
}

fn log_to(out: impl Write + Send + 'static) -> nix::Result<Log> {
    let dropped = Arc::<OnceLock<ErrorCounter>>::default();
    let sink = Sink { out, dropped: Arc::clone(&dropped), told: 0 };
    let builder =
        NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES).thread_name("log");
    // The thread inherits this mask. It must not take a signal that the guard blocks only later.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let (writer, worker) = builder.finish(sink);
    mask.thread_set_mask()?;
    dropped.get_or_init(|| writer.error_counter());
    tracing_subscriber::fmt().with_writer(writer).with_target(false).init();
    Ok(Log(Some(worker)))
}

impl Drop for Log {
    fn drop(&mut self) {
        // A worker that cannot flush says so on stdout, which may be the same full pipe.
        let (worker, (flushing, flushed)) = (self.0.take(), mpsc::channel::<()>());
        let _ = thread::Builder::new().spawn(move || drop((worker, flushing)));
        let _ = flushed.recv_timeout(LONGEST_FLUSH);
    }
}

/// Where the log's thread writes.
struct Sink<W> {
    out: W,
    dropped: Arc<OnceLock<ErrorCounter>>,
    /// How many of the dropped lines the log has told of.
    told: usize,
}

impl<W: Write> Write for Sink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    /// The thread calls this whenever it has caught up, so there is room for another line.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        let lines = dropped - std::mem::replace(&mut self.told, dropped);
        if lines > 0 {
            tracing::warn!(lines, "the log was not read in time, so some of it was dropped");
        }
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read};

    use super::*;

    #[test]
    fn once_the_log_moves_again_it_says_how_many_lines_it_dropped() {
        let (mut reader, writer) = io::pipe().unwrap();
        let log = log_to(writer).unwrap();
        // More than a pipe holds, so the thread is stuck in this line from its first byte.
        tracing::info!("{}", "x".repeat(2 << 20));
        reader.read_exact(&mut [0]).unwrap();
        (0..WAITING_LINES + 7).for_each(|number| tracing::info!(number));

        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        let last = lines.nth(WAITING_LINES).unwrap();
        assert!(last.ends_with(&format!("number={}", WAITING_LINES - 1)), "{last}");
        let told = lines.next().unwrap();
        assert!(told.ends_with("dropped lines=7"), "{told}");
        tracing::info!("the end");
        drop(log);
        let rest: Vec<String> = lines.collect();
        assert!(matches!(&rest[..], [line] if line.ends_with("the end")), "{rest:?}");
    }
}

//! A watch that outlasts any outage of the API server.

use std::mem::{replace, take};
use std::pin::pin;
use std::time::Duration;

use backon::ExponentialBuilder;
use kube::runtime::WatchStreamExt;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{self, Event, ExponentialBackoff};
use tokio_stream::{Stream, StreamExt};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The waits between attempts. Jitter keeps a cluster's agents from all coming back at once.
pub(crate) fn waits() -> ExponentialBackoff {
    // Jitter adds up to as much again.
    let waits = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(LONGEST_WAIT / 2)
        .with_jitter()
        .without_max_times();
    waits.into()
}

/// Passes on every event, and logs an outage once.
pub(crate) async fn follow<K>(
    kind: &str,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    waits: impl Backoff,
    mut handle: impl FnMut(Event<K>),
) {
    // `Init` comes before each attempt to list, and any event resets the backoff. So it is held
    // back until the API server has answered.
    let mut is_relisting = false;
    let answers = events.filter_map(move |event| match event {
        Ok(Event::Init) => {
            is_relisting = true;
            None
        }
        answer => Some(answer.map(|event| (take(&mut is_relisting), event))),
    });
    let mut answers = pin!(answers.backoff(waits));
    let mut is_failing = false;
    while let Some(answer) = answers.next().await {
        let was_failing = replace(&mut is_failing, answer.is_err());
        match answer {
            Ok((starts_listing, event)) => {
                if starts_listing {
                    handle(Event::Init);
                }
                handle(event);
            }
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!("cannot watch {kind}, and will keep trying: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn waits_grow_to_five_seconds_at_most_and_differ_and_never_end() {
        let waits: Vec<_> = waits().take(1000).collect();
        let (first, settled) = (waits[0], &waits[4..1000]);
        assert!(first < Duration::from_millis(500));
        assert!(settled.iter().all(|wait| (LONGEST_WAIT / 2..=LONGEST_WAIT).contains(wait)));
        assert!(settled.iter().collect::<BTreeSet<_>>().len() > 1);
    }

    /// Notes each wait and each reset.
    struct Noted<'a>(&'a mut Vec<&'static str>);

    impl Iterator for Noted<'_> {
        type Item = Duration;

        fn next(&mut self) -> Option<Duration> {
            self.0.push("wait");
            Some(Duration::ZERO)
        }
    }

    impl Backoff for Noted<'_> {
        fn reset(&mut self) {
            self.0.push("reset");
        }
    }

    #[tokio::test]
    async fn only_an_answer_resets_the_backoff() {
        let failed = || [Ok(Event::Init), Err(watcher::Error::NoResourceVersion)];
        let listed = [Ok(Event::Init), Ok(Event::InitApply(1)), Ok(Event::InitDone)];
        let events = tokio_stream::iter(failed().into_iter().chain(failed()).chain(listed));
        let (mut noted, mut handled) = (Vec::new(), Vec::new());
        follow("numbers", events, Noted(&mut noted), |event| handled.push(format!("{event:?}")))
            .await;
        assert_eq!(noted[..3], ["wait", "wait", "reset"]);
        assert_eq!(handled, ["Init", "InitApply(1)", "InitDone"]);
    }
}

//! Keeping the little that matters of every object of one kind.

use std::collections::BTreeMap;

use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Resource, ResourceExt};
use tokio::sync::watch;

use crate::kinds::Kind;
use crate::watch::{follow, waits};

/// By UID, so that an object is never taken for an earlier one of the same name.
type Objects<T> = BTreeMap<String, T>;

/// What has happened to one object.
#[derive(Debug)]
pub enum Change<'a, T> {
    /// It has just come into being, or into the selection.
    New(&'a T),
    /// It has changed, or was found by a listing.
    Seen(&'a T),
    /// It has been deleted, or has left the selection.
    Gone(&'a T),
}

/// A digest of each selected object, which a task of its own keeps up to date.
#[derive(Clone)]
pub struct Mirror<T>(watch::Receiver<Option<Objects<T>>>);

impl<T: Send + Sync + 'static> Mirror<T> {
    /// Keeps what `digest` makes of each object, if anything. Readers wait while `changed` runs, so
    /// it must not read the mirror.
    pub fn start<K: Kind>(
        api: Api<K>,
        selection: Config,
        digest: impl Fn(&K) -> Option<T> + Send + 'static,
        changed: impl FnMut(Change<T>) + Send + 'static,
    ) -> Self {
        Self::start_with(waits(), api, selection, digest, changed)
    }

    fn start_with<K: Kind>(
        waits: impl Backoff + 'static,
        api: Api<K>,
        selection: Config,
        digest: impl Fn(&K) -> Option<T> + Send + 'static,
        changed: impl FnMut(Change<T>) + Send + 'static,
    ) -> Self {
        let (mirror, handle) = Self::fed(digest, changed);
        tokio::spawn(async {
            follow(&K::plural(&()), K::watch(api, selection), waits, handle).await
        });
        mirror
    }

    /// An empty mirror, and what feeds it a watch's events.
    fn fed<K: Resource>(
        digest: impl Fn(&K) -> Option<T>,
        mut changed: impl FnMut(Change<T>),
    ) -> (Self, impl FnMut(Event<K>)) {
        let (kept, mirror) = watch::channel(None);
        let mut listing = Objects::new();
        let handle = move |event: Event<K>| {
            let (uid, new) = match event {
                Event::Init => return listing.clear(),
                Event::InitApply(object) => {
                    return listing.extend(object.uid().zip(digest(&object)));
                }
                Event::InitDone => {
                    let listing = std::mem::take(&mut listing);
                    return kept.send_modify(|kept| replace(kept, listing, &mut changed));
                }
                Event::Apply(object) => (object.uid(), digest(&object)),
                Event::Delete(object) => (object.uid(), None),
            };
            kept.send_if_modified(|kept| {
                let known = kept.as_mut().zip(uid);
                known.is_some_and(|(objects, uid)| update(objects, uid, new, &mut changed))
            });
        };
        (Self(mirror), handle)
    }

    /// Looks at the digests, by UID. None until the first listing is complete.
    pub fn read<R>(&self, read: impl FnOnce(&BTreeMap<String, T>) -> R) -> Option<R> {
        self.0.borrow().as_ref().map(read)
    }

    /// Waits for a listing or a change since the last call. False if no more can come.
    pub async fn changed(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }
}

/// Returns whether the object is or was one of them.
fn update<T>(
    objects: &mut Objects<T>,
    uid: String,
    new: Option<T>,
    changed: &mut impl FnMut(Change<T>),
) -> bool {
    match (objects.remove(&uid), &new) {
        (None, Some(new)) => changed(Change::New(new)),
        (Some(_), Some(new)) => changed(Change::Seen(new)),
        (Some(old), None) => changed(Change::Gone(&old)),
        (None, None) => return false,
    }
    objects.extend(new.map(|new| (uid, new)));
    true
}

/// A watch can miss deletions, so each new listing replaces the whole set. What has gone is told
/// first, since its name may have been taken again.
fn replace<T>(
    kept: &mut Option<Objects<T>>,
    listing: Objects<T>,
    changed: &mut impl FnMut(Change<T>),
) {
    let gone = kept.iter().flatten().filter(|(uid, _)| !listing.contains_key(*uid));
    gone.for_each(|(_, old)| changed(Change::Gone(old)));
    listing.values().for_each(|new| changed(Change::Seen(new)));
    *kept = Some(listing);
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::{Arc, mpsc};
    use std::time::Duration;

    use backon::ExponentialBuilder;
    use k8s_openapi::api::core::v1::Pod;
    use kube::runtime::watcher::ExponentialBackoff;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    /// Its name is the first letter of its UID.
    fn object(uid: &str) -> Value {
        json!({"metadata": {"name": &uid[..1], "uid": uid, "resourceVersion": "1"}})
    }

    fn pod(uid: &str) -> Pod {
        serde_json::from_value(object(uid)).unwrap()
    }

    fn ignored(uid: &str) -> Pod {
        let mut pod = pod(uid);
        pod.labels_mut().insert("ignored".into(), String::new());
        pod
    }

    fn digest(pod: &Pod) -> Option<String> {
        pod.uid().filter(|_| pod.labels().is_empty())
    }

    fn contents(mirror: &Mirror<String>) -> Option<String> {
        mirror.read(|all| all.values().cloned().collect::<Vec<_>>().join(" "))
    }

    /// Takes changes, and tells them in words.
    fn diary() -> (impl FnMut(Change<String>), impl Fn() -> String) {
        let (write, written) = mpsc::channel();
        (
            move |change: Change<String>| write.send(format!("{change:?}")).unwrap(),
            move || written.try_iter().collect::<Vec<_>>().join(" ").replace('"', ""),
        )
    }

    fn listing(uids: &[&str]) -> Vec<Event<Pod>> {
        let pods = uids.iter().map(|uid| Event::InitApply(pod(uid)));
        [Event::Init].into_iter().chain(pods).chain([Event::InitDone]).collect()
    }

    #[test]
    fn a_listing_counts_only_once_it_is_complete() {
        let (changed, told) = diary();
        let (mirror, mut feed) = Mirror::fed(digest, changed);
        [Event::Init, Event::InitApply(pod("a"))].into_iter().for_each(&mut feed);
        assert_eq!((contents(&mirror), told()), (None, String::new()));
        listing(&["b"]).into_iter().for_each(&mut feed);
        assert_eq!((contents(&mirror).unwrap(), told()), ("b".into(), "Seen(b)".into()));
        [Event::Init, Event::InitApply(pod("c"))].into_iter().for_each(&mut feed);
        assert_eq!((contents(&mirror).unwrap(), told()), ("b".into(), String::new()));
    }

    #[test]
    fn an_object_that_was_replaced_unseen_is_gone_before_its_successor_is_seen() {
        let (changed, told) = diary();
        let (mirror, feed) = Mirror::fed(digest, changed);
        [listing(&["a2"]), listing(&["a1"])].into_iter().flatten().for_each(feed);
        assert_eq!(told(), "Seen(a2) Gone(a2) Seen(a1)");
        assert_eq!(contents(&mirror).unwrap(), "a1");
    }

    #[test]
    fn an_object_comes_and_goes_with_its_digest() {
        let (changed, told) = diary();
        let (mirror, feed) = Mirror::fed(digest, changed);
        let applied = [ignored("a"), pod("a"), pod("a"), ignored("a"), pod("b"), pod("c")];
        let deleted = [pod("b"), pod("never-seen")];
        let events = applied.map(Event::Apply).into_iter().chain(deleted.map(Event::Delete));
        listing(&[]).into_iter().chain(events).for_each(feed);
        assert_eq!(told(), "New(a) Seen(a) Gone(a) New(b) New(c) Gone(b)");
        assert_eq!(contents(&mirror).unwrap(), "c");
    }

    #[tokio::test]
    async fn an_empty_listing_is_news() {
        let (mut mirror, feed) = Mirror::fed(digest, |_| {});
        listing(&[]).into_iter().for_each(feed);
        assert!(mirror.changed().await);
        assert_eq!(contents(&mirror).unwrap(), "");
        assert!(!mirror.changed().await);
    }

    #[tokio::test]
    async fn a_deletion_that_an_expired_watch_missed_is_found_by_listing_again() {
        let list = |uids: [&str; 2]| {
            format!("{}", json!({"metadata": {"resourceVersion": "1"}, "items": uids.map(object)}))
        };
        let added = json!({"type": "ADDED", "object": object("c")});
        let expired = json!({"type": "ERROR", "object": {"status": "Failure", "code": 410}});
        let script = [
            list(["a", "b"]),
            format!("{added}\n{expired}\n"),
            "the API server is starting".to_owned(),
            list(["c", "d"]),
        ];
        let script = Arc::new(Mutex::new(VecDeque::from(script)));
        let server = axum::Router::new().fallback(move || async move {
            let answer = script.lock().pop_front();
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        });
        let api = Api::all(kube::Client::new(server, "ns"));
        let at_once =
            ExponentialBackoff::from(ExponentialBuilder::new().with_min_delay(Duration::ZERO));
        let (changed, told) = diary();
        let mut mirror = Mirror::start_with(at_once, api, Config::default(), digest, changed);
        let relisted = mirror.0.wait_for(|all| all.iter().any(|all| all.contains_key("d")));
        tokio::time::timeout(Duration::from_secs(60), relisted).await.unwrap().unwrap();
        assert_eq!(told(), "Seen(a) Seen(b) New(c) Gone(a) Gone(b) Seen(c) Seen(d)");
        assert_eq!(contents(&mirror).unwrap(), "c d");
    }
}

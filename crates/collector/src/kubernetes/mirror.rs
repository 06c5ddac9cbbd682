//! Keeping the little that matters of every object of one kind.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use ration_api::kubernetes::follow;
use serde::de::DeserializeOwned;

/// By `namespace/name`.
type Objects<T> = HashMap<String, T>;

pub(super) enum Change<'a, T> {
    /// It has just come into being, or into the selection.
    New(&'a T),
    /// It has changed, or was found by a listing.
    Seen(&'a T),
    Gone(&'a T),
}

/// Empty until the first listing is complete.
pub(super) struct Mirror<T>(Arc<Mutex<Option<Objects<T>>>>);

impl<T: Send + 'static> Mirror<T> {
    /// Watches the objects with these `fields` in all namespaces, and keeps what `digest` makes of them.
    pub(super) fn start<K>(
        client: &Client,
        fields: &str,
        digest: impl Fn(&K) -> Option<T> + Send + 'static,
        changed: impl Fn(Change<T>) + Send + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let kept = Arc::new(Mutex::new(None::<Objects<T>>));
        let mirror = Self(Arc::clone(&kept));
        let key = |object: &K| {
            format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
        };
        let mut listing = Objects::new();
        let config = watcher::Config::default().fields(fields);
        tokio::spawn(follow(Api::<K>::all(client.clone()), config, move |event| {
            let (key, digested) = match event {
                Event::Init => return listing.clear(),
                Event::InitApply(object) => {
                    return listing.extend(digest(&object).map(|kept| (key(&object), kept)));
                }
                Event::InitDone => {
                    return replace(&mut kept.lock(), std::mem::take(&mut listing), &changed);
                }
                Event::Apply(object) => (key(&object), digest(&object)),
                Event::Delete(object) => (key(&object), None),
            };
            let mut kept = kept.lock();
            let Some(objects) = kept.as_mut() else { return };
            match (objects.remove(&key), &digested) {
                (None, Some(new)) => changed(Change::New(new)),
                (Some(_), Some(new)) => changed(Change::Seen(new)),
                (Some(old), None) => changed(Change::Gone(&old)),
                (None, None) => {}
            }
            objects.extend(digested.map(|new| (key, new)));
        }));
        mirror
    }

    /// None until the first listing is complete.
    pub(super) fn read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Option<R> {
        self.0.lock().as_ref().map(read)
    }
}

/// A watch can miss deletions, so each new listing replaces the whole set.
fn replace<T>(kept: &mut Option<Objects<T>>, listing: Objects<T>, changed: &impl Fn(Change<T>)) {
    let gone = kept.iter().flatten().filter(|(key, _)| !listing.contains_key(*key));
    gone.for_each(|(_, old)| changed(Change::Gone(old)));
    listing.values().for_each(|new| changed(Change::Seen(new)));
    *kept = Some(listing);
}

//! Stepping each workload's scaler, and passing its plans on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use parking_lot::Mutex;
use ration_kube::{Mirror, Note};
use ration_planner::{Replicas, Scaler};

use super::Crew;
use super::workloads::{self, Workload};
use super::writer::{Scaling, Writer};
use crate::settings::Autoscaling;

/// The time before a change that has not taken effect is tried again.
const RETRY: Duration = Duration::from_secs(5);
/// Events expire, so one that still holds is sent again after this long.
const REMIND: Duration = Duration::from_secs(600);

/// What is remembered of a workload between turns.
#[derive(Default)]
struct Track {
    scaler: Scaler,
    /// The occasion of the last Event, and when it was sent.
    said: (String, Duration),
    /// The count that a change was last tried from, and when.
    tried: Option<(u32, Duration)>,
}

pub(super) struct Autoscaler {
    dry_run: bool,
    workloads: [Mirror<Workload>; 2],
    hpa_targets: Mirror<String>,
    writer: Writer,
    /// By UID.
    tracks: Mutex<HashMap<Option<String>, Track>>,
}

impl Autoscaler {
    pub(super) fn start(client: &Client, allowed: Autoscaling, writer: Writer) -> Self {
        let most = allowed.max_replicas;
        let deployment = move |it: &Deployment| Workload::of(it, it.spec.as_ref()?.replicas, most);
        let set = move |it: &StatefulSet| Workload::of(it, it.spec.as_ref()?.replicas, most);
        Self {
            dry_run: allowed.dry_run,
            workloads: [
                Mirror::start(Api::all(client.clone()), Config::default(), deployment, |_| {}),
                Mirror::start(Api::all(client.clone()), Config::default(), set, |_| {}),
            ],
            hpa_targets: Mirror::start(
                Api::all(client.clone()),
                Config::default(),
                workloads::target,
                |_| {},
            ),
            writer,
            tracks: Mutex::default(),
        }
    }

    pub(super) fn decide(&self, now: Duration, crews: &BTreeMap<String, Crew>) {
        let targets = self.hpa_targets.read(|all| all.values().cloned().collect::<HashSet<_>>());
        // Until the HPAs are known, any workload may have one.
        let Some(targets) = targets else { return };
        let mut tracks = self.tracks.lock();
        let mut before = std::mem::take(&mut *tracks);
        for mirror in &self.workloads {
            mirror.read(|all| {
                for workload in all.values() {
                    let uid = &workload.reference.uid;
                    let mut track = before.remove(uid).unwrap_or_default();
                    let crew = crews.get(&workload.key).copied().unwrap_or_default();
                    let note =
                        self.step(now, workload, targets.contains(&workload.key), crew, &mut track);
                    let is_news =
                        |note: &Note| note.occasion != track.said.0 || now > track.said.1 + REMIND;
                    if let Some(note) = note.filter(is_news) {
                        let occasion = note.occasion.clone();
                        if self.writer.say(note) {
                            track.said = (occasion, now);
                        }
                    }
                    tracks.insert(uid.clone(), track);
                }
            });
        }
    }

    /// Returns what the workload's owner should hear, if that is all that is to be done.
    fn step(
        &self,
        now: Duration,
        workload: &Workload,
        has_hpa: bool,
        crew: Crew,
        track: &mut Track,
    ) -> Option<Note> {
        let Workload { reference, replicas: from, .. } = workload;
        let rules = match &workload.rules {
            Ok(rules) if !has_hpa => rules,
            left_alone => {
                track.scaler = Scaler::default();
                let (reason, why) = match left_alone {
                    Ok(_) => ("LeftToHpa", "a HorizontalPodAutoscaler targets it".to_owned()),
                    Err(mistakes) => ("InvalidAnnotation", mistakes.to_string()),
                };
                return Some(Note::warning(
                    reference,
                    reason,
                    format!("Not scaled by Ration: {why}"),
                ));
            }
        };
        let replicas = Replicas { wanted: *from, ..crew.replicas };
        let plan = track.scaler.step(now, rules, replicas, crew.signals)?;
        let change = format!("from {from} to {}", plan.replicas);
        if self.dry_run || rules.dry_run {
            let text = format!("Would scale {change}: {}", plan.reason);
            return Some(Note::normal(reference, "WouldScale", text).once_for(&change));
        }
        let just_tried = track.tried.is_some_and(|(count, at)| count == *from && now < at + RETRY);
        let (workload, to, reason) = (reference.clone(), plan.replicas, plan.reason);
        if !just_tried && self.writer.scale(Scaling { workload, from: *from, to, reason }) {
            track.tried = Some((*from, now));
        }
        None
    }
}

//! Observed workloads and their pods, as the API shows them.

use ration_policy::Percent;
use ration_proto::v1;

use crate::model::{Meter, Trial, TrialPod};

pub(super) fn workload(trial: &Trial) -> v1::Trial {
    v1::Trial {
        namespace: trial.namespace.clone(),
        workload: trial.workload.clone(),
        pods: trial.pods.len().try_into().unwrap_or(u32::MAX),
        tokens: trial.given.tokens,
        needed_tokens: trial.needed.tokens,
        gpu_slots: trial.given.slots,
        needed_gpu_slots: trial.needed.slots,
        watched_seconds: trial.watched.as_secs_f64(),
        throttled_seconds: trial.throttled.as_secs_f64(),
        held_back_seconds: trial.held_back.as_secs_f64(),
        left_alone: trial.left_alone.unwrap_or_default().to_owned(),
    }
}

pub(super) fn pods(trial: &Trial, node: &str) -> impl Iterator<Item = v1::Pod> {
    let resource = |id: &str, Percent(usage): Percent| v1::Resource {
        id: id.to_owned(),
        usage_percent: (usage * 10.0).round() / 10.0,
        reason: "unenforced".to_owned(),
        ..v1::Resource::default()
    };
    trial.pods.iter().map(move |pod: &TrialPod| v1::Pod {
        name: pod.name.clone(),
        namespace: trial.namespace.clone(),
        node: node.to_owned(),
        state: "observed".to_owned(),
        labels: pod.labels.clone(),
        age_seconds: pod.age.as_secs_f64(),
        needed_tokens: pod.needed.tokens,
        needed_gpu_slots: pod.needed.slots,
        cpu: Some(resource(Meter::CPU, pod.cpu)),
        gpus: pod.gpus.iter().map(|(id, usage)| resource(id, *usage)).collect(),
        ..v1::Pod::default()
    })
}

//! A pod as the API shows it.

use ration_policy::{Lane, Mode, Reason};
use ration_proto::v1;

use crate::gpu::Device;
use crate::managed::Managed;
use crate::meter::Meter;
use crate::record::Record;

/// What it takes to know of the node to show its pods.
pub(crate) struct View {
    pub(crate) node: String,
    pub(crate) gpus: Vec<Device>,
    pub(crate) slots_per_gpu: u32,
}

impl View {
    fn needed_slots(&self, gpu: &Meter) -> u32 {
        let whole = self
            .gpus
            .iter()
            .find(|device| device.uuid == gpu.id)
            .map_or(u64::MAX, |device| device.memory_bytes);
        let slots = gpu.most_memory_bytes.div_ceil((whole / u64::from(self.slots_per_gpu)).max(1));
        u32::try_from(slots).unwrap_or(u32::MAX).clamp(1, self.slots_per_gpu)
    }

    /// A pod that is only on record.
    pub(crate) fn waiting(&self, record: &Record) -> v1::Pod {
        let (namespace, name) = record.name.split_once('/').unwrap_or(("", &record.name));
        let (terms, account) = (record.current_terms(), &record.account);
        v1::Pod {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            node: self.node.clone(),
            reservation: record.income().get(),
            original_reservation: record.reservation.get(),
            policy: terms.policy.name().to_owned(),
            state: "waiting".to_owned(),
            queue_tokens: account.queue,
            bank_tokens: terms.bank_tokens().0,
            earned_tokens: account.earned,
            paid_tokens: account.paid,
            used_tokens: account.used,
            age_seconds: account.age_seconds,
            cgroup: record.cgroup.dir().display().to_string(),
            labels: record.kubernetes.as_ref().map(|pod| pod.labels.clone()).unwrap_or_default(),
            ..v1::Pod::default()
        }
    }

    pub(crate) fn pod(&self, managed: &Managed) -> v1::Pod {
        let Managed { record, pod, health, meters, .. } = managed;
        let ledger = pod.ledger();
        let gpu_backend = managed.gpu.as_ref().map_or("", |backend| backend.name());
        let gpus = meters.iter().zip(pod.lanes()).skip(1);
        v1::Pod {
            state: match pod.mode() {
                Mode::Steered => "steered",
                Mode::Paused => "paused",
                Mode::Observed => "observed",
            }
            .to_owned(),
            queue_tokens: ledger.queue.0,
            earned_tokens: ledger.earned.0,
            paid_tokens: ledger.paid.0,
            used_tokens: ledger.used.0,
            age_seconds: managed.age.as_secs_f64(),
            cpu: Some(resource(&meters[0], &pod.lanes()[0], record.cgroup.backend())),
            gpus: gpus.map(|(meter, lane)| resource(meter, lane, gpu_backend)).collect(),
            writes: health.writes,
            repairs: health.repairs,
            failed_writes: health.failed_writes,
            problems: managed.problems(),
            starved: managed.starved.is_some(),
            shim_bypassed: managed.gpu.as_ref().is_some_and(|gpu| gpu.is_bypassed()),
            needed_tokens: pod.needed_tokens().0.ceil().max(1.0),
            needed_gpu_slots: meters[1..].iter().map(|gpu| self.needed_slots(gpu)).sum(),
            ..self.waiting(record)
        }
    }
}

fn resource(meter: &Meter, lane: &Lane, backend: &str) -> v1::Resource {
    // An average that decays for ever would show as 1e-40, not as 0.
    let tidy = |percent: f64| (percent * 1000.0).round() / 1000.0;
    v1::Resource {
        id: meter.id.clone(),
        backend: backend.to_owned(),
        price: lane.price().0,
        usage_percent: tidy(lane.usage().0),
        demand_percent: tidy(lane.demand().0),
        limit_percent: tidy(lane.limit().0),
        floor_percent: tidy(lane.floor().0),
        ceiling_percent: tidy(lane.ceiling().0),
        throttled_percent: lane.stall().map(|stall| tidy(100.0 * stall)),
        used_seconds: meter.used.sum().as_secs_f64(),
        throttled_seconds: meter.throttled.last().map(|_| meter.throttled.sum().as_secs_f64()),
        memory_bytes: meter.memory_bytes,
        memory_cap_bytes: meter.memory_cap_bytes,
        reason: match lane.reason() {
            Reason::Resting => "resting",
            Reason::Open => "open",
            Reason::Floor => "floor",
            Reason::Demand => "demand",
            Reason::Budget => "budget",
            Reason::Debt => "debt",
            Reason::Ceiling => "ceiling",
            Reason::NodeShare => "node-share",
            Reason::Policy => "policy",
            Reason::Unenforced => "unenforced",
        }
        .to_owned(),
    }
}

//! The node and its pods as the API shows them.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ration_policy::{CPU_LANE, Lane, Mode, Packing, Percent, Reason};
use ration_proto::v1;

use super::trials;
use crate::host::{cgroup, load};
use crate::model::{
    Account, Device, GpuSource, Meter, Outsider, PodView, Problem, Result, Snapshot,
};
use crate::runtime::{Handle, Overview};

/// What it takes to know of the node to show its pods.
pub(super) struct Viewer<'a> {
    node: &'a str,
    gpus: Vec<Device>,
    outsiders: Vec<Outsider>,
    slots_per_gpu: u32,
}

/// Every pod, without its memory.
pub(super) fn pods(handle: &Handle) -> Result<Vec<v1::Pod>> {
    let viewer = Viewer::of(handle);
    Ok(handle.look()?.node.pods.iter().map(|pod| viewer.pod(pod)).collect())
}

pub(super) fn node(handle: &Handle) -> Result<v1::Report> {
    let Overview { node, ended, cpu_usage } = handle.look()?;
    let (config, viewer) = (handle.config(), Viewer::of(handle));
    let (memory_bytes, memory_available_bytes) = load::memory();
    let shown = v1::Node {
        name: handle.node_name().to_owned(),
        cpu_percent: node.cpu.0,
        gpus: gpus(handle, &node),
        tokens: node.tokens.0,
        reserved_tokens: node.booked.0,
        pods: node.pods.len().try_into().unwrap_or(u32::MAX),
        observe_only: config.observe,
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        problems: node.problems.clone(),
        cpu_usage_percent: cpu_usage.0.round(),
        memory_bytes,
        memory_available_bytes,
        stale: false,
        report_age_seconds: 0.0,
        cpu_price: config.prices().cpu().0,
        gpu_price: config.prices().gpu().0,
        spreads_slots: config.node.gpu_packing == Packing::Spread,
        balances_slots: config.node.gpu_packing == Packing::Balanced,
        outside_cpu_percent: node.outside_cpu.0.round(),
        accounts: node.accounts.iter().map(|it| account(it, &node, handle.node_name())).collect(),
        trials: node.trials.iter().map(trials::workload).collect(),
        notes: node.notes.clone(),
    };
    let pods = node.pods.iter().map(|pod| v1::Pod {
        memory_bytes: cgroup::working_set(pod.spec.cgroup.dir()),
        ..viewer.pod(pod)
    });
    let ended = ended.iter().map(|ended| v1::Pod {
        state: "ended".to_owned(),
        end_time_unix_seconds: ended
            .0
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()
            .map(|it| it.as_secs_f64()),
        ..viewer.pod(&ended.1)
    });
    // An observing agent lists them already.
    let on_trial = node.trials.iter().filter(|_| !config.observe);
    Ok(v1::Report {
        node: Some(shown),
        pods: pods.chain(on_trial.flat_map(|it| trials::pods(it, handle.node_name()))).collect(),
        ended: Some(v1::EndedPods { pods: ended.collect() }),
    })
}

fn account(Account { name, purse }: &Account, node: &Snapshot, node_name: &str) -> v1::Account {
    let pods = node.pods.iter().filter(|pod| pod.spec.account() == Some(name));
    let lanes = || pods.clone().flat_map(|pod| &pod.steering).flat_map(|it| &it.resources);
    let usage = |is_cpu: bool| {
        let chosen = lanes().filter(|(meter, _)| (meter.id == Meter::CPU) == is_cpu);
        tidy(chosen.map(|(_, lane)| lane.usage()).sum())
    };
    v1::Account {
        name: name.clone(),
        node: node_name.to_owned(),
        tokens: purse.income.0,
        queue_tokens: purse.queue.0,
        bank_tokens: purse.bank.0,
        forgiven_tokens: purse.forgiven.0,
        pods: pods.clone().count().try_into().unwrap_or(u32::MAX),
        cpu_usage_percent: usage(true),
        gpu_usage_percent: usage(false),
        borrowing: lanes().any(|(_, lane)| lane.is_lent()),
    }
}

/// An average that decays for ever would show as 1e-40, not as 0. Adding zero turns −0 into 0.
fn tidy(Percent(percent): Percent) -> f64 {
    (percent * 1000.0).round() / 1000.0 + 0.0
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small count")]
fn gpus(handle: &Handle, node: &Snapshot) -> Vec<v1::Gpu> {
    let config = handle.config();
    let ids: BTreeSet<&String> = node.gpus.iter().map(|gpu| &gpu.uuid).chain(&node.sold).collect();
    let outside = |it: &Outsider| v1::OutsideProcess {
        pid: it.pid,
        user: it.user.clone(),
        program: it.program.clone(),
        usage_percent: tidy(it.usage),
        memory_bytes: it.memory_bytes,
    };
    let describe = |id: &String| {
        let (device, load) = (node.gpus.iter().find(|gpu| gpu.uuid == *id), handle.gpus().load(id));
        let sold = node.sold.contains(id);
        let has_slots = sold && config.kubernetes.sells_slots() && !config.kubernetes.dra;
        let slots = if has_slots { config.node.gpu_slots } else { 0 };
        let held: f64 = node.pods.iter().filter_map(|pod| pod.spec.shim()?.grant(id)?.share).sum();
        v1::Gpu {
            id: id.clone(),
            healthy: device.is_none_or(|device| device.healthy),
            sold,
            usage_percent: load.and_then(|load| load.usage_percent),
            memory_bytes: device.map(|device| device.memory_bytes + device.reserved_bytes),
            memory_free_bytes: load.map(|load| load.memory_free_bytes),
            slots,
            free_slots: (f64::from(slots) * (1.0 - held)).round() as u32,
            index: device.map(|device| device.index),
            booked_memory_bytes: node.booked_memory.get(id).copied().unwrap_or(0),
            outside: node.outsiders.iter().filter(|it| it.gpu == *id).map(outside).collect(),
        }
    };
    ids.into_iter().map(describe).collect()
}

impl<'a> Viewer<'a> {
    pub(super) fn of(handle: &'a Handle) -> Self {
        let slots_per_gpu = handle.config().node.gpu_slots;
        let (gpus, outsiders) = (handle.gpus().devices(), handle.gpus().outsiders());
        Self { node: handle.node_name(), gpus, outsiders, slots_per_gpu }
    }

    fn gpu(&self, gpu: &(Meter, Lane), backend: &str) -> v1::Resource {
        let outside = self.outsiders.iter().filter(|it| it.gpu == gpu.0.id).map(|it| it.usage);
        let index = self.gpus.iter().find(|device| device.uuid == gpu.0.id).map(|it| it.index);
        v1::Resource { index, ..resource(gpu, backend, outside.sum()) }
    }

    fn needed_slots(&self, gpu: &Meter) -> u32 {
        let device = self.gpus.iter().find(|device| device.uuid == gpu.id);
        device.map_or(1, |device| device.slots_for(gpu.most_memory_bytes, self.slots_per_gpu))
    }

    pub(super) fn pod(
        &self,
        PodView { spec, ledger, age, held_back, purse, problems, steering, .. }: &PodView,
    ) -> v1::Pod {
        let (namespace, name) = spec.split_name();
        let (job, shared) = (&spec.job, purse.filter(|_| !spec.has_own_income()));
        let figure = spec.planned.figure.as_ref();
        let waiting = v1::Pod {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            node: self.node.to_owned(),
            reservation: spec.income().get(),
            original_reservation: spec.terms.reservation.get(),
            policy: spec.terms.policy.name().to_owned(),
            state: "waiting".to_owned(),
            queue_tokens: shared.map_or(ledger.queue, |purse| purse.queue).0,
            bank_tokens: spec.terms_in_force().bank_tokens().0,
            earned_tokens: ledger.earned.0,
            paid_tokens: ledger.paid.0,
            used_tokens: ledger.used.0,
            age_seconds: age.as_secs_f64(),
            cgroup: spec.cgroup.dir().display().to_string(),
            labels: spec.labels().clone(),
            owner: job.owner.name.clone(),
            account: spec.account().unwrap_or_default().to_owned(),
            account_tokens: purse.unwrap_or_default().income.0,
            account_queue_tokens: purse.unwrap_or_default().queue.0,
            command: job.command.clone(),
            pid: job.pid,
            borrow: spec.terms.borrow,
            borrowed_tokens: ledger.borrowed.0,
            held_back_seconds: held_back.as_secs_f64(),
            last_change: spec.changes.last.clone(),
            start_time_unix_seconds: job.start().as_secs_f64(),
            exit_status: job.exit_status,
            forgiven_tokens: shared.map_or(ledger.forgiven, |purse| purse.forgiven).0,
            problems: problems.iter().map(Problem::to_string).collect(),
            uid: spec.uid().unwrap_or_default().to_owned(),
            plan: figure.map(|figure| figure.plan.clone()).unwrap_or_default(),
            plan_uid: figure.map(|figure| figure.plan_uid.clone()).unwrap_or_default(),
            revision: Some(spec.planned.revision),
            reserved_by_operator: spec.reserved.is_some(),
            ..v1::Pod::default()
        };
        let Some(steering) = steering else { return waiting };
        let cpu_backend = if spec.cgroup.is_v2() { "cgroup-v2" } else { "cgroup-v1" };
        let gpu_backend = match &spec.gpu {
            Some(GpuSource::Files { .. }) => "files",
            Some(GpuSource::Gemini { format, .. }) => format.name(),
            Some(GpuSource::Shim(_)) if steering.mode != Mode::Observed => "shim",
            _ => "nvml",
        };
        let gpus = &steering.resources[1..];
        v1::Pod {
            state: match steering.mode {
                Mode::Steered => "steered",
                Mode::Paused => "paused",
                Mode::Observed => "observed",
            }
            .to_owned(),
            cpu: Some(resource(&steering.resources[CPU_LANE], cpu_backend, steering.outside_cpu)),
            cpu_weight: steering.weight,
            gpus: gpus.iter().map(|gpu| self.gpu(gpu, gpu_backend)).collect(),
            writes: steering.writes.done,
            repairs: steering.writes.repairs,
            failed_writes: steering.writes.failed,
            starved: problems.contains(&Problem::Starved),
            shim_bypassed: problems.iter().any(|problem| matches!(problem, Problem::Bypass(_))),
            needed_tokens: steering.needed_tokens.0.ceil().max(1.0),
            needed_gpu_slots: gpus.iter().map(|(gpu, _)| self.needed_slots(gpu)).sum(),
            ..waiting
        }
    }
}

fn resource((meter, lane): &(Meter, Lane), backend: &str, outside: Percent) -> v1::Resource {
    v1::Resource {
        id: meter.id.clone(),
        backend: backend.to_owned(),
        price: lane.price().0,
        usage_percent: tidy(lane.usage()),
        demand_percent: tidy(lane.demand()),
        limit_percent: tidy(lane.limit()),
        floor_percent: tidy(lane.floor()),
        ceiling_percent: tidy(lane.ceiling()),
        throttled_percent: lane.stall().map(|stall| tidy(Percent::WHOLE * stall)),
        used_seconds: meter.used.sum().as_secs_f64(),
        throttled_seconds: meter.throttled.last().map(|_| meter.throttled.sum().as_secs_f64()),
        memory_bytes: meter.memory_bytes,
        memory_cap_bytes: meter.memory_cap_bytes,
        borrowed_seconds: (meter.borrowed_before + lane.borrowed()).as_secs_f64(),
        index: None,
        outside_percent: outside.0.round() + 0.0,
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
            Reason::Borrowed => "borrowed",
        }
        .to_owned(),
    }
}

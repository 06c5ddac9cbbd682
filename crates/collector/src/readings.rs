//! Turning reports into what decisions take. One agent's nonsense must not spoil an average for good.

use ration_api::{NodeView, PackedPod};
use ration_planner::{GpuReading, NodeReading, NodeState, PodReading, Use};
use ration_policy::{Packing, Price, Prices};
use ration_proto::v1;

/// More tokens or percent than any node has.
const LARGEST: f64 = 1e9;

pub(crate) fn sane(value: f64) -> f64 {
    if value.is_nan() { 0.0 } else { value.clamp(0.0, LARGEST) }
}

fn used(resource: &v1::Resource) -> Use {
    let throttled = sane(resource.throttled_percent.unwrap_or(0.0) / 100.0).min(1.0);
    Use { percent: sane(resource.usage_percent), throttled }
}

fn pod(packed: &PackedPod, gpus: &[&v1::Gpu], prices: Prices) -> PodReading {
    let (pod, (namespace, name)) = (packed.outline(), packed.key());
    let place = |gpu: &v1::Resource| gpus.iter().position(|sold| sold.id == gpu.id);
    let is_shared = |one: &v1::Resource| one.reason == "node-share";
    let waits_for_cpu = pod.starved || pod.cpu.iter().any(is_shared);
    let mut on_gpus = Vec::with_capacity(pod.gpus.len());
    on_gpus.extend(pod.gpus.iter().filter_map(|gpu| Some((place(gpu)?, used(gpu)))));
    let reading = PodReading {
        name: if namespace.is_empty() { name.to_owned() } else { [namespace, "/", name].concat() },
        reservation: sane(pod.reservation),
        queue_tokens: sane(pod.queue_tokens),
        cpu: pod.cpu.as_ref().map(used).unwrap_or_default(),
        gpus: on_gpus,
        memory_bytes: pod.memory_bytes,
        crowded: waits_for_cpu || pod.gpus.iter().any(is_shared),
    };
    // A paused pod is held to its share whether or not the node is short.
    if waits_for_cpu && pod.policy == "adaptive" && pod.state != "paused" {
        reading.with_waiting(prices)
    } else {
        reading
    }
}

pub(crate) fn node(view: &NodeView) -> NodeReading {
    let node = &view.node;
    let gpus: Vec<_> = node.gpus.iter().filter(|gpu| gpu.sold && gpu.healthy).collect();
    let gpu = |gpu: &&v1::Gpu| GpuReading {
        slots: gpu.slots,
        free_slots: gpu.free_slots,
        usage_percent: sane(gpu.usage_percent.unwrap_or(0.0)),
    };
    let prices = Prices::new(Price(node.cpu_price), Price(node.gpu_price)).unwrap_or_default();
    NodeReading {
        name: node.name.clone(),
        state: match (view.stale, node.observe_only, node.problems.is_empty()) {
            (true, ..) => NodeState::Stale,
            (false, true, _) => NodeState::Observing,
            (false, false, false) => NodeState::Unready,
            (false, false, true) => NodeState::Ready,
        },
        prices,
        tokens: sane(node.tokens),
        reserved_tokens: sane(node.reserved_tokens),
        cpu_percent: sane(node.cpu_percent),
        cpu_usage_percent: sane(node.cpu_usage_percent),
        memory_bytes: node.memory_bytes,
        memory_available_bytes: node.memory_available_bytes,
        gpus: gpus.iter().map(gpu).collect(),
        packing: match (node.balances_slots, node.spreads_slots) {
            (true, _) => Packing::Balanced,
            (false, true) => Packing::Spread,
            (false, false) => Packing::Pack,
        },
        pods: view
            .pods
            .iter()
            .filter(|it| !it.is_on_trial())
            .map(|each| pod(each, &gpus, prices))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use ration_planner::Signals;

    use super::*;

    #[test]
    fn demand_is_use_under_an_open_limit_and_at_least_the_income_on_a_short_node() {
        let demand = |(reason, state): (&str, &str)| {
            let cpu =
                v1::Resource { usage_percent: 50.0, reason: reason.into(), ..Default::default() };
            let (policy, cpu) = ("adaptive".into(), Some(cpu));
            let shown = v1::Pod {
                reservation: 200.0,
                policy,
                cpu,
                state: state.into(),
                ..Default::default()
            };
            let prices = Prices::default();
            Signals::of(&pod(&shown.into(), &[], prices), prices, None).unwrap().demand
        };
        let cases = [("open", "steered"), ("node-share", "steered"), ("node-share", "paused")];
        assert_eq!(cases.map(|case| format!("{:.2}", demand(case))), ["0.25", "1.00", "0.25"]);
    }
}

//! The `kuscale` policy against the output of KuScale's own code.

use std::collections::HashMap;
use std::time::Duration;

use ration_policy::{Node, Percent, Pod, PolicyKind, Prices, Sample, Terms};

type Row = HashMap<&'static str, f64>;

fn reference() -> Vec<Row> {
    let mut lines = include_str!("data/kuscale-steps.csv").lines();
    let header: Vec<&str> = lines.next().unwrap().split(',').collect();
    let numbers = |line: &'static str| line.split(',').map(|field| field.parse::<f64>().unwrap());
    lines.map(|line| header.iter().copied().zip(numbers(line)).collect()).collect()
}

#[test]
fn reproduces_all_600_reference_steps() {
    let mut checked = 0;
    for case in reference().chunks(30) {
        let period = Duration::from_secs_f64(case[0]["period_s"]);
        let terms = Terms {
            policy: PolicyKind::Kuscale,
            static_v: case[0]["static_v"],
            interval: Some(period),
            ..Terms::new(case[0]["reservation"].try_into().unwrap())
        };
        let mut node = Node::new(Percent(1e6), Prices::default());
        let mut pods = [Pod::new(terms, &node).unwrap()];
        pods[0].add_gpu(0, None);
        node.share(&mut pods);
        let mut totals = [0.0; 2];
        for row in case {
            for (lane, column) in ["cpu_total_ns", "gpu_total_ns"].into_iter().enumerate() {
                let used = Duration::from_secs_f64((row[column] - totals[lane]) / 1e9);
                totals[lane] = row[column];
                pods[0].record(lane, Sample { used, throttled: None });
            }
            node.tick(period, &mut pods);
            let [cpu, gpu] = pods[0].lanes() else { panic!("two lanes") };
            for (got, expected) in [
                (cpu.asked().0, row["cpu_limit"]),
                (gpu.asked().0, row["gpu_limit"]),
                (cpu.demand().0, row["cpu_usage"]),
                (gpu.demand().0, row["gpu_usage"]),
                (pods[0].ledger().queue.0, row["queue"]),
                (cpu.limit().0 * 1000.0, row["cfs_quota_us"]),
                (gpu.limit().0 * 10.0, row["gpu_limit_file"].min(1000.0)),
            ] {
                let (case, step) = (row["case"], row["step"]);
                assert!(
                    (got - expected).abs() < 1e-6,
                    "case {case} step {step}: {got} != {expected}"
                );
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 600);
}

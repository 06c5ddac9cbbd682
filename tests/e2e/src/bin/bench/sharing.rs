//! Two pods that want more than the machine has, which must be two cores.

use ration_e2e::{Agent, Group, Outcome, sleep};

use crate::latency::{collect, report, serve};
use crate::{RUNS, interleaved};

const WEIGHTS: &str = "weights and no limits";
const APART: &str = "adaptive, not siblings";

/// A pod with 150 tokens, and one with 50 and a full bank.
struct Pair {
    agent: Agent,
    pods: [Group; 2],
    _parents: Vec<Group>,
}

impl Pair {
    /// Each pod gets a parent of its own if `parents` gives their weights.
    fn under(contender: &str, parents: Option<[f64; 2]>) -> Self {
        let parent = |weight: &f64| {
            let parent = Group::create();
            parent.set_weight(*weight);
            parent
        };
        let parents: Vec<Group> = parents.iter().flatten().map(parent).collect();
        let pods =
            [0, 1].map(|pod| parents.get(pod).map_or_else(Group::create, |it| it.child("pod")));
        let agent = Agent::start("");
        for (pod, (name, tokens)) in
            pods.iter().zip([("large", 150.0), ("small --full-queue", 50.0)])
        {
            if contender == WEIGHTS {
                pod.set_weight(tokens);
            } else {
                agent.add(pod, &format!("{name} --tokens {tokens} {contender}")).succeeds();
            }
        }
        Self { agent, pods, _parents: parents }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.agent.ration("remove --all").succeeds();
    }
}

pub fn greedy_pair() {
    println!("150 tokens and 2 threads, beside 50 with a full bank and 8 threads, over 8 s");
    for (layout, parents) in [
        ("siblings", None),
        ("parents of equal weight", Some([100.0, 100.0])),
        ("a parent of the least weight", Some([0.0, 100.0])),
    ] {
        println!("  as {layout}, the larger gets:");
        let contenders = ["--policy adaptive", WEIGHTS].map(str::to_owned);
        interleaved(&contenders, "% of the CPU", |contender| {
            let mut pair = Pair::under(contender, parents);
            pair.pods[1].start("spin 60 8");
            sleep(1.0);
            pair.pods[0].start("spin 60 2");
            sleep(1.0);
            let [large, small] = Group::measure(pair.pods.each_ref(), 8.0);
            100.0 * large / (large + small)
        });
    }
}

pub fn service_beside_batch() {
    println!("a service with 150 tokens and 5 ms of work every 23 ms, beside the same greedy pod");
    let contenders = ["--policy adaptive", APART, "--policy static", WEIGHTS];
    let (mut latencies, mut batch) = (vec![Vec::new(); contenders.len()], [0.0; 4]);
    for (index, contender) in contenders.iter().enumerate().cycle().take(RUNS * contenders.len()) {
        let mut pair = match *contender {
            APART => Pair::under("", Some([100.0; 2])),
            _ => Pair::under(contender, None),
        };
        pair.pods[1].start("spin 60 8");
        let service = serve(&mut pair.pods[0], "0.023 0 0.005 450");
        batch[index] += Group::measure([&pair.pods[1]], 10.0)[0] / RUNS as f64;
        latencies[index].extend(collect(service));
    }
    report(&contenders, latencies);
    for (name, got) in contenders.iter().zip(batch) {
        println!("  {name:22} the greedy pod gets {got:.0}% of a core");
    }
}

//! Whether a step in demand is throttled.

use ration_e2e::{Agent, Group, Outcome, sleep};

/// Not a multiple of the tick, so that the steps fall at every point between two ticks.
const PERIOD_S: f64 = 2.007;
const WIDTH_S: f64 = 0.5;
const STEPS: f64 = 15.0;

pub fn response() {
    println!("throttled periods in {STEPS} steps to two cores, with tokens saved");
    let agent = Agent::start("");
    for (name, background) in [("idle", None), ("light", Some("trickle 0.02 0.002"))] {
        let mut group = Group::create();
        agent.add(&group, &format!("{name} --tokens 60 --full-queue")).succeeds();
        background.map(|workload| group.start(workload));
        group.start(&format!("pulses {PERIOD_S} {WIDTH_S} 2"));
        sleep(STEPS * PERIOD_S);
        let (periods, writes) = (group.throttled_periods(), agent.number(name, "/writes"));
        println!(
            "  from {name:5} {periods}, with {writes} quota write(s) and {:.1} s of CPU",
            group.used()
        );
        agent.ration(&format!("remove {name}")).succeeds();
    }
}

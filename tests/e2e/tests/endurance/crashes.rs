//! The agent is killed at seeded random points, while pods are added, reserved and removed.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use ration_e2e::*;

use crate::changes::Changes;

const KILLS: usize = 200;
/// The spender's income and first savings.
const INCOME: f64 = 5.0;
const SAVED: f64 = 6000.0;

#[test]
fn no_reservation_or_original_limit_is_lost_and_no_pod_gains_tokens() {
    needs_root!();
    let _turn = crate::turn();
    let mut agent = Agent::start("interval = '10ms'");
    let mut random = fastrand::Rng::with_seed(7);
    let mut changes = Changes::new(random.fork());
    // It runs through its savings, so going back to an older queue would gain it tokens.
    let (mut spender, start) = (Group::create(), Instant::now());
    let terms =
        format!("--tokens {INCOME} --bank {} --full-queue --cpu-ceiling 50", SAVED / INCOME);
    agent.add(&spender, &format!("spender {terms}")).succeeds();
    spender.start("spin 600 1");

    for kill in 0..KILLS {
        let (api, delay) = (Api::connect(&agent), Duration::from_micros(random.u64(..80_000)));
        // However slow the machine, each kill has an acknowledged change to lose.
        assert!(changes.make_one(&api), "kill {kill}");
        std::thread::scope(|scope| {
            scope.spawn(|| while changes.make_one(&api) {});
            std::thread::sleep(delay);
            agent.stop(Signal::SIGKILL);
        });
        if kill % 5 == 0 {
            // Once more, while it is starting.
            let starting = Running::start(agent.command().stderr(std::process::Stdio::null()));
            std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
            starting.signal(Signal::SIGKILL);
        }
        let used = 100.0 * spender.used();
        agent.launch(|_| ());

        let pods = Api::connect(&agent).list();
        changes.check(&pods);
        changes.check_weights();
        let queue = pods.iter().find(|pod| pod.name == "spender").unwrap().queue_tokens;
        let earned = INCOME * start.elapsed().as_secs_f64();
        assert!(
            queue + used <= SAVED + earned + 10.0,
            "kill {kill}: {queue} + {used} from {earned}"
        );
    }
    agent.ration("remove --all").succeeds();
    let Changes { acknowledged, undecided, .. } = changes;
    changes.check_all_given_back();
    println!(
        "{acknowledged} changes acknowledged, and {undecided} stored but cut off before their answer"
    );
    assert!(acknowledged > KILLS, "no change was acknowledged while a kill was due");
    let (used, earned) = (100.0 * spender.used(), INCOME * start.elapsed().as_secs_f64());
    println!("the spender used {used:.0} tokens, and earned {earned:.0}");
    assert!(used > 1.5 * earned, "it hardly touched its savings");
}

//! The agent is killed at seeded random points, while pods are added, reserved and removed.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use ration_e2e::*;
use ration_proto::v1::{RemovePodsRequest, SetReservationRequest};

const KILLS: usize = 200;
const PODS: usize = 5;
/// The spender's income and first savings.
const INCOME: f64 = 5.0;
const SAVED: f64 = 6000.0;
/// No reservation here weighs this much.
const OWN_WEIGHT: f64 = 75.0;

/// What a pod's reservation may be: what was last acknowledged, or what was being asked for. `None` is
/// a cgroup that is no pod.
#[derive(Debug, Clone, Copy, Default)]
struct Known {
    acknowledged: Option<f64>,
    asked: Option<f64>,
}

fn original(index: usize) -> [i64; 3] {
    let index = i64::try_from(index).unwrap();
    [if index == 0 { -1 } else { 70_000 + index }, 50_000 + 20_000 * index, 1000 * index]
}

/// Makes changes until the agent dies, or has acknowledged the `most`. Returns how many it acknowledged.
fn churn(
    api: &Api,
    groups: &[Group],
    known: &mut [Known],
    random: &mut fastrand::Rng,
    most: usize,
) -> usize {
    for done in 0..most {
        let index = random.usize(..PODS);
        let (name, known) = (index.to_string(), &mut known[index]);
        let reservation = f64::from(random.u8(2..30));
        known.asked = (known.acknowledged.is_none() || random.bool()).then_some(reservation);
        let outcome = match (known.acknowledged, known.asked) {
            (None, _) => api.add(&name, reservation, &groups[index]).map(drop),
            (_, None) => {
                api.call(api.agent().remove_pods(RemovePodsRequest { name, all: false })).map(drop)
            }
            _ => api
                .call(api.pods().set_reservation(SetReservationRequest {
                    name,
                    reservation,
                    ..Default::default()
                }))
                .map(drop),
        };
        if let Err(status) = outcome {
            assert!(std::error::Error::source(&status).is_some(), "refused: {status}");
            return done;
        }
        known.acknowledged = known.asked;
    }
    most
}

#[test]
fn no_reservation_or_original_limit_is_lost_and_no_pod_gains_tokens() {
    needs_root!();
    let _turn = crate::turn();
    let mut agent = Agent::start("interval = '10ms'");
    let groups: [Group; PODS] = std::array::from_fn(|_| Group::create());
    groups.iter().enumerate().for_each(|(index, group)| group.set_bandwidth(original(index)));
    groups.iter().for_each(|group| group.set_weight(OWN_WEIGHT));
    // It runs through its savings, so going back to an older queue would gain it tokens.
    let (mut spender, start) = (Group::create(), Instant::now());
    let terms =
        format!("--tokens {INCOME} --bank {} --full-queue --cpu-ceiling 50", SAVED / INCOME);
    agent.add(&spender, &format!("spender {terms}")).succeeds();
    spender.start("spin 600 1");

    let (mut random, mut known) = (fastrand::Rng::with_seed(7), [Known::default(); PODS]);
    let (mut changes, mut undecided) = (0, 0);
    for kill in 0..KILLS {
        let (api, delay) = (Api::connect(&agent), Duration::from_micros(random.u64(..80_000)));
        let mut own = random.fork();
        // However slow the machine, each kill has an acknowledged change to lose.
        assert_eq!(churn(&api, &groups, &mut known, &mut own, 1), 1, "kill {kill}");
        changes += 1 + std::thread::scope(|scope| {
            let churning = scope.spawn(|| churn(&api, &groups, &mut known, &mut own, usize::MAX));
            std::thread::sleep(delay);
            agent.stop(Signal::SIGKILL);
            churning.join().unwrap()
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
        let find = |name: &str| pods.iter().find(|pod| pod.name == name);
        for (index, known) in known.iter_mut().enumerate() {
            let found = find(&index.to_string()).map(|pod| pod.reservation);
            assert!(
                [known.acknowledged, known.asked].contains(&found),
                "kill {kill}: {found:?}, {known:?}"
            );
            undecided += usize::from(found != known.acknowledged);
            *known = Known { acknowledged: found, asked: found };
            assert!(found.is_some() || groups[index].bandwidth() == original(index), "kill {kill}");
            let weight = found.unwrap_or(OWN_WEIGHT);
            assert_within(groups[index].weight(), weight..=weight);
        }
        let (queue, earned) =
            (find("spender").unwrap().queue_tokens, INCOME * start.elapsed().as_secs_f64());
        assert!(
            queue + used <= SAVED + earned + 10.0,
            "kill {kill}: {queue} + {used} from {earned}"
        );
    }
    agent.ration("remove --all").succeeds();
    assert_eq!(groups.each_ref().map(Group::bandwidth), std::array::from_fn(original));
    println!(
        "{changes} changes acknowledged, and {undecided} stored but cut off before their answer"
    );
    assert!(changes > KILLS, "no change was acknowledged while a kill was due");
    let (used, earned) = (100.0 * spender.used(), INCOME * start.elapsed().as_secs_f64());
    println!("the spender used {used:.0} tokens, and earned {earned:.0}");
    assert!(used > 1.5 * earned, "it hardly touched its savings");
}

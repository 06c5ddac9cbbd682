//! What the agent costs, against the bare reads of the same counters.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ration_e2e::*;

const TICK: Duration = Duration::from_millis(100);
const TICKS: u32 = 60;
const ROUNDS: usize = 3;

/// Microseconds for each pod and tick: of the agent with its guard, and meanwhile of a loop that only
/// reads each pod's usage and throttled time from open files. The medians of a few rounds.
fn cost(agent: &Agent, groups: &[Group]) -> [f64; 2] {
    let counters = |group: &Group| {
        [group.dir().join("cpu.stat"), group.dirs.last().unwrap().join("cpuacct.usage")]
    };
    let files: Vec<File> = groups.iter().flat_map(counters).flat_map(File::open).collect();
    let guard = agent.guard().unwrap();
    let spent = || [cpu_seconds(agent.pid()) + cpu_seconds(guard), cpu_seconds(std::process::id())];
    let rounds: [[f64; 2]; ROUNDS] = std::array::from_fn(|_| {
        let (start, before) = (Instant::now(), spent());
        for tick in 1..=TICKS {
            files.iter().for_each(|file| _ = file.read_at(&mut [0; 1024], 0).unwrap());
            std::thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
        }
        let after = spent();
        [0, 1].map(|which| {
            1e6 * (after[which] - before[which]) / f64::from(TICKS) / groups.len() as f64
        })
    });
    [0, 1].map(|which| {
        let mut all = rounds.map(|round| round[which]);
        all.sort_by(f64::total_cmp);
        all[ROUNDS / 2]
    })
}

/// Prints the cost with this many pods, and returns the CPU and memory for each when they are idle.
fn measure(pods: usize, with_busy: bool) -> [f64; 2] {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut groups: Vec<Group> = (0..pods).map(|_| Group::create()).collect();
    // Enough cores that limits are set by tokens, as on a node that has this many pods.
    let agent = Agent::start(&format!("node.cores = {}", pods / 4));
    let api = Api::connect(&agent);
    for (index, group) in groups.iter().enumerate() {
        api.add(&format!("pod-{index}"), 2.0, group).unwrap();
    }
    let report = |state: &str, groups: &[Group]| {
        sleep(4.0);
        let [own, bare] = cost(&agent, groups);
        let memory = mebibytes(agent.pid(), "VmHWM") + mebibytes(agent.guard().unwrap(), "RssAnon");
        println!(
            "  {pods:4} pods, {state:12} {own:5.1} µs a pod and tick, {:.2} times the bare reads' {bare:.1}; {memory:.1} MiB",
            own / bare
        );
        [own, memory / pods as f64]
    };
    let idle = report("idle:", &groups);
    if with_busy {
        groups.iter_mut().step_by(5).for_each(|group| _ = group.start("jitter 600"));
        report("a fifth busy:", &groups);
    }
    agent.ration("remove --all").succeeds();
    idle
}

pub fn overhead() {
    println!("the agent and its guard, with a tick every 100 ms");
    measure(250, true);
}

pub fn scaling() {
    println!("the same with ten times the pods");
    let [small, large] = [measure(250, false), measure(2500, false)];
    let [cpu, memory] = [0, 1].map(|which| large[which] / small[which]);
    println!("  each takes {cpu:.2} times the CPU and {memory:.2} times the memory");
}

//! The cgroup suite. It runs on this host's kernel, and what differs on cgroup v2 again in a VM.

mod budget;
mod damage;
mod faults;
mod guard;
mod harm;
mod log;
mod recording;
mod refusals;
mod run;
mod settings;
mod shortage;
mod state;
mod users;

use ration_e2e::{all_cores, built, needs_root, run_in_vm};

/// Tests of rules that lie above the cgroup files. What they read and write on v2, others do too.
const SAME_ON_V2: &[&str] = &[
    "budget::a_greedy_jittery_process",
    "budget::a_pod_with_savings_takes_every_core",
    "budget::floors_and_ceilings",
    "budget::raising_a_reservation",
    "damage::a_full_disk",
    "damage::a_deleted",
    "damage::a_pod_that_cannot",
    "faults::a_paused_pod",
    "faults::one_pods_garbled_file",
    "faults::pods_that_come_and_go",
    "guard::a_hung_steering_thread",
    "guard::time_that_the_agent_misses",
    "harm::",
    "log::",
    "recording::an_observing_agent",
    "recording::under_sudo",
    "refusals::a_second_agent",
    "refusals::bad_reservations",
    "refusals::with_no_agent",
    "run::a_command_that_cannot_start",
    "run::stdin_stdout",
    "settings::",
    "shortage::",
    "state::a_change_that_cannot_be_stored",
    "state::a_change_whose_file",
    "state::a_pod_that_cannot_be_taken_up",
    "state::a_pod_that_is_seldom_read",
    "state::a_stopped_agent",
    "state::savings_spent",
    "users::the_socket_is_for_root",
];

#[test]
fn the_suite_passes_on_a_v2_kernel() {
    needs_root!();
    let _cores = all_cores();
    let skipped = SAME_ON_V2.iter().chain(&["on_a_v2_kernel"]);
    let arguments: Vec<&str> = skipped.flat_map(|name| ["--skip", name]).collect();
    run_in_vm(["ration", "workload"].map(built), &[], &arguments);
    run_in_vm([built("ration")], &[("VM_CPUS", "1".into())], &["--ignored"]);
}

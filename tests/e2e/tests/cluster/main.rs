//! The chart on a real one-node cluster, with two GPUs of the test driver.
//!
//! Starting a cluster takes a while, so the checks share one, and run in order. `CLUSTER_CHECKS`
//! picks those whose name contains one of its comma-separated words.

mod cluster;
mod collector;
mod gpus;
mod lifecycle;
mod modes;
mod placement;
mod pods;
mod replicas;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use std::time::Instant;

use cluster::Cluster;
use ration_e2e::{all_cores, have, have_programs, have_root};

type Check = fn(&Cluster);

macro_rules! checks {
    ($($check:path),* $(,)?) => { [$((stringify!($check), $check as Check)),*] };
}

#[test]
fn the_chart_works_on_a_real_cluster() {
    run(&checks![
        lifecycle::the_node_sells_its_cpu_and_gpus_from_an_unprivileged_agent,
        pods::a_busy_pod_is_held_to_its_tokens_from_the_start,
        pods::the_scheduler_and_quotas_count_tokens,
        pods::a_container_restarts_under_a_quota_and_a_cpu_limit_is_left_alone,
        pods::annotations_set_terms_and_bad_ones_give_events,
        pods::a_static_pod_is_found,
        pods::a_starved_pod_is_told_and_not_charged,
        collector::an_operator_reserves_from_outside_and_a_reader_cannot,
        collector::a_tenant_gets_nothing_and_an_agent_speaks_for_its_own_node,
        collector::either_replica_answers_and_a_new_one_learns_everything,
        replicas::a_starved_deployment_grows_and_shrinks_through_two_handovers,
        replicas::bounds_memory_dry_runs_mistakes_and_hpas,
        placement::the_scheduler_consults_the_extender_and_does_without_it,
        gpus::a_pods_budget_moves_between_cpu_and_gpu,
        gpus::slots_decide_which_gpus_a_pod_sees_and_its_memory,
        gpus::init_containers_sidecars_and_jobs_share_one_budget,
        gpus::scattered_slots_are_refused,
        gpus::no_gpu_is_sold_twice_or_when_it_is_broken,
        lifecycle::a_reservation_is_taken_off_the_node_and_survives_restarts,
        lifecycle::steering_and_registration_go_on_without_the_api_server,
        lifecycle::the_guard_rests_pods_while_the_agent_is_frozen_or_dead,
        lifecycle::too_many_tokens_are_refused_at_start,
        lifecycle::an_agent_comes_back_on_a_read_only_disk,
        modes::spreading_parts_pods_that_arrive_together_but_not_a_pods_containers,
        lifecycle::an_upgrade_rests_pods_and_an_uninstall_frees_them,
        modes::observing_changes_nothing_and_shows_what_pods_need,
        modes::kuscale_manifests_get_the_first_gpu,
    ]);
}

/// The kernel keeps to weights only roughly while other work takes most of the CPU, so `cargo xtask
/// test` knows this test by its name, and runs nothing beside it.
#[test]
fn on_a_quiet_host() {
    run(&checks![pods::pods_share_the_cpu_by_their_tokens_and_not_their_requests]);
}

fn run(checks: &[(&str, Check)]) {
    let on_v1 = Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
    if !(have_root()
        && have("a cgroup v1 host", on_v1)
        && have_programs(&["helm", "musl-gcc", "curl"]))
    {
        return;
    }
    let chosen = std::env::var("CLUSTER_CHECKS").unwrap_or_default();
    let is_chosen = |name: &str| chosen.split(',').any(|word| name.contains(word));
    let checks: Vec<_> = checks.iter().filter(|(name, _)| is_chosen(name)).collect();
    if checks.is_empty() {
        return;
    }
    let _cores = all_cores();
    let cluster = Cluster::start();
    let mut failed = Vec::new();
    for (name, check) in checks {
        let start = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(|| check(&cluster))).is_ok();
        let verdict = if passed { "ok" } else { "FAILED" };
        let _ =
            writeln!(std::io::stderr(), "  check {name} ... {verdict} ({:.0?})", start.elapsed());
        if !passed {
            cluster.describe();
            failed.push(name);
        }
        cluster.clear();
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

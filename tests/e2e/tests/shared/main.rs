//! A machine that several people share, on this host's kernel and the test driver. What differs on cgroup v2
//! runs again in a VM.

mod accounts;
mod borrowing;
mod cards;
mod jobs;
mod ledger;
mod logins;
mod outside;
mod owners;

use ration_e2e::{all_cores, built, find_program, needs_root, run_in_vm};

const ACCOUNTS: &str =
    "[accounts.ann]\ntokens = 60\nusers = ['ANN']\n[accounts.bob]\ntokens = 60\nusers = ['BOB']\n";

#[test]
fn what_differs_passes_on_a_v2_kernel() {
    needs_root!();
    let _cores = all_cores();
    let tests = [
        "borrowing::a_borrower_takes_the_idle_cpu",
        "jobs::what_a_command_leaves_behind",
        "logins::a_login_is_covered",
        "logins::a_sessions_own_scope",
        "outside::a_reservation_holds",
    ];
    let tools = ["install", "nohup", "timeout"].map(|program| find_program(program).unwrap());
    run_in_vm(["ration", "workload"].map(built).into_iter().chain(tools), &[], &tests);
}

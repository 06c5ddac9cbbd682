//! Accounts, outside work and the ledger. The machine must be two cores.

use std::time::Instant;

use nix::sys::signal::Signal;
use ration_e2e::{ANN, Agent, BOB, Group, Lab, Outcome, sleep};

use crate::interleaved;

const WEIGHTS: &str = "weights and no limits";

/// What the first of eleven jobs gets, in percent of what they all do.
fn first_of(got: &[f64]) -> f64 {
    100.0 * got[0] / got.iter().sum::<f64>()
}

fn in_accounts(contender: &str, job: &str, gpus: usize) -> f64 {
    let (tokens, settings) = match contender {
        "out of tokens" => (100, "defaults.bank = '1s'"),
        "borrowing" => (25, "defaults.borrow = true"),
        _ => (1000, ""),
    };
    let account = |user| format!("[accounts.of{user}]\ntokens = {tokens}\nusers = ['{user}']\n");
    let lab = Lab::start(&format!("{settings}\n{}{}", account(ANN), account(BOB)), gpus);
    let names: [String; 11] = std::array::from_fn(|number| format!("job-{number}"));
    let start = |name: &String| {
        lab.run(if *name == names[0] { ANN } else { BOB }, name, &format!("-- {job}"))
    };
    let _jobs = names.each_ref().map(start);
    sleep(3.0);
    if gpus > 0 {
        return first_of(
            &lab.gpu_shares(&names.map(|it| lab.agent.pod(&it)["pid"].as_u64().unwrap()), 8.0),
        );
    }
    let groups = names.map(|name| lab.group(&name));
    first_of(&Group::measure(groups.each_ref().map(|it| &**it), 20.0))
}

pub fn one_against_ten() {
    println!("two equal accounts, with 1 greedy job and with 10; the first gets:");
    let contenders =
        ["out of tokens", "with tokens to spare", "borrowing", WEIGHTS].map(str::to_owned);
    interleaved(&contenders, "% of the CPU", |contender| {
        if contender != WEIGHTS {
            return in_accounts(contender, "workload spin 60 1", 0);
        }
        let mut groups = [(); 11].map(|()| Group::create());
        groups.iter_mut().for_each(|group| _ = group.start("spin 60 1"));
        first_of(&Group::measure(groups.each_ref(), 8.0))
    });
    interleaved(&contenders[..3], "% of the GPU", |it| {
        in_accounts(it, "cuda-load queue --seconds 60", 1)
    });
}

pub fn outside_spinners() {
    println!(
        "150 tokens and 2 threads, beside 6 spinners outside Ration, over 8 s from 3 s after they start"
    );
    interleaved(&["--tokens 150", WEIGHTS].map(str::to_owned), "% of a core", |contender| {
        let (agent, mut job, mut outside) =
            (Agent::start(""), Group::create(), [(); 6].map(|()| Group::create()));
        match contender {
            WEIGHTS => job.set_weight(150.0),
            flags => _ = agent.add(&job, &format!("job --bank 1s {flags}")).succeeds(),
        }
        job.start("spin 60 2");
        outside.iter_mut().for_each(|group| _ = group.start("spin 60 1"));
        sleep(3.0);
        Group::measure([&job], 8.0)[0]
    });
}

/// The jobs are put straight into the file, each with its own second's totals, which the agent then folds.
const A_MONTH: &str = "
    WITH RECURSIVE each (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM each WHERE n < 999999),
         timed AS (SELECT n, unixepoch() - 2592000 + 3600 + n * 2.588 AS at, 'user' || (n % 8) AS who FROM each)
    INSERT INTO jobs SELECT CAST(at * 1e9 AS INTEGER), '', 'python3-' || n, who, 1000, who,
        'python3 train.py --seed ' || n, '{}', 'adaptive', 62, at, at + 2, at + 2, 0, 124, 100, 150, 50, 0.6, 0.3, 0.1, 0.2, 0.1
    FROM timed;
    INSERT INTO totals SELECT CAST(ended AS INTEGER), account, owner, namespace, started, ended, 1, earned_tokens,
        paid_tokens, used_tokens, borrowed_tokens, cpu_seconds, gpu_seconds, held_back_seconds FROM jobs;";

pub fn monthly_report() {
    println!("a million jobs of eight accounts in a month");
    let mut agent = Agent::start("");
    agent.ration("usage").succeeds();
    agent.stop(Signal::SIGTERM);
    let file = agent.dir.path().join("state/usage.db");
    let db = rusqlite::Connection::open(&file).unwrap();
    db.execute_batch(A_MONTH).unwrap();
    agent.launch(|_| ());
    agent.ration("usage").succeeds();
    const SCAN: &str = "SQLite adding up the jobs themselves";
    let contenders =
        ["usage --by account --since 30d", "explain python3-500000", SCAN].map(str::to_owned);
    let times = interleaved(&contenders, "s", |contender| {
        let start = Instant::now();
        match contender {
            SCAN => {
                let mut sums = db
                    .prepare("SELECT count(*), sum(cpu_seconds) FROM jobs GROUP BY account")
                    .unwrap();
                assert_eq!(sums.query_map([], |_| Ok(())).unwrap().count(), 8);
            }
            command => {
                let printed = agent.ration(command).succeeds();
                assert!(
                    printed.matches(" 125000 ").count() == 8 || printed.contains("--seed 500000"),
                    "{printed}"
                );
            }
        }
        start.elapsed().as_secs_f64()
    });
    let used = "SELECT (page_count - freelist_count) * page_size / 1e6 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let megabytes: f64 = db.query_row(used, [], |row| row.get(0)).unwrap();
    println!(
        "  the report takes {:.3} of that scan's time, and the ledger holds {megabytes:.0} MB",
        times[0] / times[2]
    );
}

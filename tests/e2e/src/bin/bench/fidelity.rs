//! What the shim costs and how truly it shares and bills, through the agent, on a test driver as awkward as a real one.

use std::process::{Command, Stdio};

use ration_e2e::{Agent, Driver, Outcome, Running, sleep};
use serde_json::Value;

use crate::interleaved;

/// An agent, and a driver that pods and other processes use.
struct Node(Agent, Driver);

impl Node {
    fn start() -> Self {
        let (mut agent, driver) = (Agent::prepare(""), Driver::awkward());
        agent.launch(|command| _ = driver.serve(command));
        Self(agent, driver)
    }

    /// What runs a command with these flags, or with `None` outside Ration.
    fn runner(&self, flags: Option<&str>) -> Command {
        flags.map_or(Command::new("env"), |flags| {
            self.0.ration(&format!("run -q --force {flags} --"))
        })
    }

    fn figure(&self, flags: Option<&str>, job: &str, name: &str) -> f64 {
        let printed = self.1.probe(self.runner(flags), &[job]).succeeds();
        serde_json::from_str::<Value>(&printed).unwrap()[name].as_f64().unwrap()
    }

    fn saturate(&self, flags: Option<&str>, arguments: &str) -> Running {
        let mut load = self.1.load(self.runner(flags), &format!("queue --seconds 60 {arguments}"));
        Running::start(load.stdout(Stdio::null()))
    }
}

/// Enough for a whole GPU and some CPU, with nothing saved.
const TOKENS: Option<&str> = Some("--tokens 350");
const PERCENT: &str = "% of no shim";

pub fn lone_pod() {
    println!("the time that a lone pod with 350 tokens takes (test driver)");
    let node = Node::start();
    let steps = [0, 20, 50, 90].map(|host| format!("step 100 1000 {host} 15"));
    interleaved(&steps, PERCENT, |job| {
        100.0 * node.figure(TOKENS, job, "median") / node.figure(None, job, "median")
    });
    let streams = [10, 60, 200, 1000].map(|micros| format!("steady {micros} 3000"));
    interleaved(&streams, PERCENT, |job| {
        100.0 * node.figure(None, job, "share") / node.figure(TOKENS, job, "share")
    });
}

pub fn request() {
    println!("the median time of a 5 ms request every 30 ms, beside a busy payer (test driver)");
    let node = Node::start();
    for (kernels, job) in
        [("one kernel", "requests 1 5000 25 100"), ("50 kernels", "requests 50 100 25 100")]
    {
        println!(" of {kernels}:");
        let neighbours = [100, 1000, 50_000].map(|micros| format!("--kernel-us {micros}"));
        interleaved(&neighbours, PERCENT, |neighbour| {
            let median = |busy, service| {
                let _busy = node.saturate(busy, neighbour);
                sleep(1.0);
                node.figure(service, job, "median")
            };
            100.0 * median(TOKENS, Some("--tokens 150")) / median(None, None)
        });
    }
}

pub fn shares() {
    println!(
        "two saturating pods at limits of 50%: how far the worse is from that, with this first one (test driver)"
    );
    let node = Node::start();
    let firsts =
        ["--devices 0", "--devices 0 --open 1", "--devices 0,1", "--devices 0,1 --kernel-us 100"];
    interleaved(&firsts.map(str::to_owned), "points", |first| {
        let flags = Some("--tokens 400 --gpu-ceiling 50");
        let _pods = [node.saturate(flags, first), node.saturate(flags, "")];
        sleep(2.0);
        let record = fake_cuda::Record::open(node.1.dir()).unwrap();
        let (start, before) = (std::time::Instant::now(), record.processes());
        sleep(5.0);
        let used =
            record.processes().into_iter().zip(before).map(|(now, then)| now.time - then.time);
        let shares = used
            .filter(|used| !used.is_zero())
            .map(|used| 100.0 * used.div_duration_f64(start.elapsed()));
        shares.fold(0.0, |worst, share| (share - 50.0).abs().max(worst))
    });
}

pub fn bursts() {
    println!(
        "five bursts of 100 ms that bypass the shim, billed from NVML, by their period in ms (test driver)"
    );
    let node = Node::start();
    interleaved(
        &[400, 1000, 2000, 3000, 4000].map(|it| it.to_string()),
        "% of the truth",
        |period| {
            let job = format!("requests 100 1000 {} 5", period.parse::<u32>().unwrap() - 100);
            let mut runner = node.runner(Some("--name bursts --tokens 100"));
            runner.args(["env", "-u", "LD_PRELOAD"]);
            let mut command = node.1.probe(runner, &[&job, "requests 1 0 3000 1"]);
            let mut probe = Running::start(command.stdout(Stdio::piped()));
            let _ = serde_json::Deserializer::from_reader(probe.0.stdout.as_mut().unwrap())
                .into_iter::<Value>()
                .next();
            sleep(1.5);
            let billed = node.0.number("bursts", "/gpus/0/used_seconds");
            probe.0.wait().unwrap();
            100.0 * billed / 0.5
        },
    );
}

//! The real broker, driven by lines of tab-separated words on standard input. Each gets one line of JSON in reply.
//!
//! `add DIR LIMIT CAP_BYTES` (0 for no cap), `limit DIR LIMIT`, `read DIR`, `release DIR`.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use ration_shim_protocol::{Broker, BrokerSettings, Gpus, PodChannel, PodSettings};

fn main() -> Result<(), Box<dyn Error>> {
    let broker = Broker::start(BrokerSettings::default())?;
    let mut pods: BTreeMap<String, PodChannel> = BTreeMap::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let words: Vec<_> = line.split('\t').collect();
        match words[..] {
            ["add", dir, limit, cap] => {
                let (limit, memory_cap) =
                    (limit.parse()?, Some(cap.parse()?).filter(|&cap| cap > 0));
                let (admits, gpus) = (Box::new(|_| true), Gpus::Any { memory_cap });
                let pod = broker.add_pod(PodSettings {
                    dir: dir.into(),
                    admits,
                    gpus,
                    block_on_sync: true,
                    limit,
                    resting: limit,
                })?;
                pod.heartbeat(Duration::from_secs(3600));
                pods.insert(dir.into(), pod);
            }
            ["limit", dir, limit] => {
                let (pod, limit) = (pods.get(dir).ok_or("no such pod")?, limit.parse()?);
                pod.read().iter().for_each(|gpu| pod.set_limit(&gpu.uuid, limit, limit));
            }
            ["release", dir] => pods.remove(dir).ok_or("no such pod")?.release(),
            ["read", _] => {}
            _ => return Err(format!("cannot make sense of {line:?}").into()),
        }
        let gpu = pods.get(words[1]).and_then(|pod| pod.read().pop()).unwrap_or_default();
        println!(r#"{{"used":{},"memory":{}}}"#, gpu.used.as_secs_f64(), gpu.memory_bytes);
    }
    Ok(())
}

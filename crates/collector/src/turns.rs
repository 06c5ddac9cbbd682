//! The loop behind placement and replicas: observe, hold until stable, plan, record, apply.
//!
//! Every replica runs it, so that one which becomes primary has nothing to catch up on.

use std::sync::Arc;
use std::time::Duration;

use ration_api::Error;
use tokio::time::MissedTickBehavior;

use crate::kubernetes::Controller;
use crate::nodes::Nodes;
use crate::readings;

/// As often as agents report.
const EVERY: Duration = Duration::from_secs(1);

/// Returns only if a turn has failed, since old readings must not pass for fresh ones.
pub(crate) async fn keep_deciding(
    nodes: &Arc<Nodes>,
    controller: Option<&Arc<Controller>>,
) -> Error {
    let mut turns = tokio::time::interval(EVERY);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        let (nodes, controller) = (Arc::clone(nodes), controller.cloned());
        // In a large cluster a turn is long enough to hold queries up.
        let turn = tokio::task::spawn_blocking(move || {
            let (now, cluster) = (nodes.decisions.now(), &nodes.decisions.cluster);
            for view in nodes.names().iter().filter_map(|name| nodes.view(name)) {
                let reading = readings::node(&view);
                cluster.lock().take_in(now, reading);
            }
            cluster.lock().end_turn(now);
            controller.inspect(|controller| controller.decide(now));
        });
        if let Err(error) = turn.await {
            return Error(format!("cannot go on deciding: {error}"));
        }
    }
}

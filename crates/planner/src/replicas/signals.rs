//! How hard a workload's pods are pressed.

use ration_policy::Prices;

use crate::reading::PodReading;

/// A queue with less than this many seconds of income is empty.
const EMPTY_QUEUE_S: f64 = 1.0;

/// The pressure on one pod, or the mean over several. Each is a ratio, so 1 is 100%.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Signals {
    /// The price of what the pod would use with no limit, over its reservation.
    pub demand: f64,
    /// The part of the time that it is throttled with an empty queue. With tokens saved, it is the
    /// node or a ceiling that holds it back.
    pub exhausted: f64,
    /// Its working set over the memory that it may use, if it states any.
    pub memory: Option<f64>,
}

impl Signals {
    /// None if the pod has `memory_bytes` to keep to, and its use of them is not known.
    pub fn of(pod: &PodReading, prices: Prices, memory_bytes: Option<u64>) -> Option<Self> {
        let memory = match memory_bytes {
            Some(most) => Some(pod.memory_bytes? as f64 / most.max(1) as f64),
            None => None,
        };
        let is_empty = pod.queue_tokens < EMPTY_QUEUE_S * pod.reservation;
        Some(Self {
            demand: pod.demand_tokens(prices) / pod.reservation.max(1.0),
            exhausted: if is_empty { pod.throttled() } else { 0.0 },
            memory,
        })
    }

    /// The mean over pods. None if there are none, or if any one's signals are missing.
    pub fn mean(pods: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let pods: Vec<Self> = pods.into_iter().collect::<Option<_>>()?;
        let mean = |signal: fn(&Self) -> Option<f64>| {
            let values = pods.iter().filter_map(signal);
            let count = values.clone().count();
            (count > 0).then(|| values.sum::<f64>() / count as f64)
        };
        Some(Self {
            demand: mean(|pod| Some(pod.demand))?,
            exhausted: mean(|pod| Some(pod.exhausted))?,
            memory: mean(|pod| pod.memory),
        })
    }
}

//! Requests, made from the traces.

use std::path::Path;

use anyhow::Result;
use ration_sim::Request;

use crate::model::rows;

/// A trace of rates is scaled to this many cores, in requests of this many CPU seconds on average.
const RATES: (f64, f64) = (2.0, 0.05);
/// The mean CPU seconds of a request in a trace of arrivals. Each costs in proportion to its text.
const ARRIVAL_COST: f64 = 0.2;
/// The goal is a 95th percentile of this many times that with no waiting at all.
const SLACK: f64 = 2.0;
pub const QUANTILE: f64 = 0.95;

pub struct Traffic {
    pub name: &'static str,
    /// By arrival.
    pub requests: Vec<Request>,
    pub target: f64,
    /// What serving them uses.
    pub mean_tokens: f64,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a place in a list")]
pub fn quantile(mut values: Vec<f64>) -> f64 {
    let at = (QUANTILE * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(at, f64::total_cmp).1
}

fn exponential(random: &mut fastrand::Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// Poisson arrivals at each second's rate, with exponential costs.
fn from_rates(rates: &[f64], random: &mut fastrand::Rng) -> Vec<Request> {
    let scale = RATES.0 / RATES.1 * rates.len() as f64 / rates.iter().sum::<f64>();
    let mut requests = Vec::new();
    for (second, rate) in rates.iter().enumerate() {
        let mut within = exponential(random) / (rate * scale);
        while within < 1.0 {
            let cost = [RATES.1 * exponential(random), 0.0];
            requests.push(Request { at: second as f64 + within, cost });
            within += exponential(random) / (rate * scale);
        }
    }
    requests
}

impl Traffic {
    fn new(name: &'static str, mut requests: Vec<Request>) -> Self {
        requests.sort_by(|a, b| a.at.total_cmp(&b.at));
        let costs: Vec<f64> = requests.iter().map(|request| request.cost[0]).collect();
        let seconds = requests.last().map_or(1.0, |last| last.at);
        let mean_tokens = 100.0 * costs.iter().sum::<f64>() / seconds;
        Self { name, requests, target: SLACK * quantile(costs), mean_tokens }
    }

    pub fn read_all(dir: &Path) -> Result<Vec<Self>> {
        let (mut all, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        let table = rows::<5>(&dir.join("autothrottle-rps-1s.csv"))?;
        for (name, column) in ["bursty", "diurnal", "diurnal_2", "noisy"].into_iter().zip(1..) {
            let rates: Vec<f64> = table.iter().map(|row| row[column]).collect();
            all.push(Self::new(name, from_rates(&rates, &mut random)));
        }
        // Mooncake's times are rounded to 3 s, so its requests are spread over those.
        for (name, step) in
            [("azure-llm-code", 0.0), ("azure-llm-conv", 0.0), ("mooncake-conv", 3.0)]
        {
            let table = rows::<3>(&dir.join(format!("{name}-arrivals.csv")))?;
            let mean = table.iter().map(|row| row[1] + row[2]).sum::<f64>() / table.len() as f64;
            let request = |[milliseconds, input, output]: [f64; 3]| Request {
                at: milliseconds / 1000.0 + step * random.f64(),
                cost: [ARRIVAL_COST * (input + output) / mean, 0.0],
            };
            all.push(Self::new(name, table.into_iter().map(request).collect()));
        }
        Ok(all)
    }
}

//! A service: requests that arrive on time whatever the limits, and wait their turn for a thread.

use std::sync::Arc;

use crate::TINY;

/// One request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Request {
    /// When it arrives, from the start of the service.
    pub at: f64,
    /// The seconds of CPU and of GPU that it takes. The two overlap.
    pub cost: [f64; 2],
}

impl Request {
    fn length(&self) -> f64 {
        self.cost[0].max(self.cost[1]).max(2.0 * TINY)
    }
}

/// A service and how far it has come. Clones share their requests.
#[derive(Debug, Clone)]
pub struct Service {
    requests: Arc<Vec<Request>>,
    /// Whether more may be sent to it.
    is_open: bool,
    threads: usize,
    gpus: usize,
    now: f64,
    started: usize,
    /// The requests that have a thread, and the time that each still needs at full speed.
    running: Vec<(Request, f64)>,
    latencies: Vec<f64>,
}

impl Service {
    /// A service that works on up to `threads` requests at once, oldest first.
    pub fn new(mut requests: Vec<Request>, threads: usize) -> Self {
        requests.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut service = Self {
            gpus: requests.iter().any(|request| request.cost[1] > 0.0).into(),
            requests: requests.into(),
            is_open: false,
            threads: threads.max(1),
            now: 0.0,
            started: 0,
            running: Vec::new(),
            latencies: Vec::new(),
        };
        service.advance(0.0, 0.0);
        service
    }

    /// A service on CPU that never ends, and gets its requests as it runs.
    pub fn open(threads: usize) -> Self {
        Self { is_open: true, ..Self::new(Vec::new(), threads) }
    }

    pub(crate) fn push(&mut self, request: Request) {
        Arc::make_mut(&mut self.requests).push(request);
        self.advance(0.0, 0.0);
    }

    /// The same service, with its GPU work spread over this many GPUs.
    pub fn with_gpus(self, gpus: usize) -> Self {
        Self { gpus: self.gpus.max(gpus), ..self }
    }

    pub(crate) fn gpus(&self) -> usize {
        self.gpus
    }

    /// All of its requests, by arrival.
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// The time from arrival to answer of each request that has been answered.
    pub fn latencies(&self) -> &[f64] {
        &self.latencies
    }

    pub(crate) fn is_done(&self) -> bool {
        !self.is_open && self.latencies.len() == self.requests.len()
    }

    pub(crate) fn demand(&self) -> [f64; 2] {
        [0, 1].map(|lane| {
            let each =
                self.running.iter().map(|(request, _)| request.cost[lane] / request.length());
            each.fold(0.0, |sum, share| sum + 100.0 * share)
        })
    }

    fn next_to_start(&self) -> Option<Request> {
        self.requests.get(self.started).copied().filter(|_| self.running.len() < self.threads)
    }

    /// The time until a request starts or ends, at `speed`.
    pub(crate) fn lasts(&self, speed: f64) -> f64 {
        let start = self.next_to_start().map_or(f64::INFINITY, |request| request.at - self.now);
        self.running.iter().map(|(_, left)| left / speed).fold(start, f64::min)
    }

    pub(crate) fn advance(&mut self, seconds: f64, speed: f64) {
        self.now += seconds;
        self.running.retain_mut(|(request, left)| {
            *left -= seconds * speed;
            if *left <= TINY {
                self.latencies.push((self.now - request.at).max(0.0));
            }
            *left > TINY
        });
        while let Some(request) = self.next_to_start().filter(|next| next.at <= self.now + TINY) {
            self.running.push((request, request.length()));
            self.started += 1;
        }
    }
}

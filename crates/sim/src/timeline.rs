//! A pod's demand, use, limits and queue over time.

use crate::tenant::Tenant;

/// Means over a stretch of time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Point {
    /// When the stretch ended.
    pub(crate) end: f64,
    pub(crate) demand: [f64; 2],
    pub(crate) usage: [f64; 2],
    pub(crate) limits: [f64; 2],
    /// At the end.
    pub(crate) queue: f64,
}

/// Follows one pod, and keeps a point for each `stride` seconds.
#[derive(Debug, Clone)]
pub(crate) struct Timeline {
    pub(crate) points: Vec<Point>,
    stride: f64,
    /// Running totals: now, and at the last point.
    totals: (Point, Point),
    /// The limits in force since the last look.
    limits: [f64; 2],
}

impl Timeline {
    pub(crate) fn new(stride: f64) -> Self {
        Self { points: Vec::new(), stride, totals: Default::default(), limits: [0.0; 2] }
    }

    /// Call this before the first tick, and after each.
    pub(crate) fn follow(&mut self, tenant: &Tenant, now: f64) {
        let (latest, before) = self.totals;
        let end = tenant.finish().unwrap_or(now);
        let held = std::mem::replace(&mut self.limits, tenant.limits().unwrap_or_default());
        let totals = Point {
            end,
            demand: tenant.demanded,
            usage: tenant.used_seconds().map(|seconds| 100.0 * seconds),
            limits: [0, 1].map(|lane| latest.limits[lane] + held[lane] * (end - latest.end)),
            queue: tenant.queue().unwrap_or(0.0),
        };
        self.totals.0 = totals;
        let span = end - before.end;
        if span > 0.0 && (span > 0.999 * self.stride || tenant.finish().is_some()) {
            let mean = |of: fn(&Point) -> [f64; 2]| {
                [0, 1].map(|lane| (of(&totals)[lane] - of(&before)[lane]) / span)
            };
            self.points.push(Point {
                demand: mean(|point| point.demand),
                usage: mean(|point| point.usage),
                limits: mean(|point| point.limits),
                ..totals
            });
            self.totals.1 = totals;
        }
    }
}

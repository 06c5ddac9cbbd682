//! What use under a limit says of demand.

/// The fraction of a `span` for which a pod was held back. All three are in one unit. Throttled time
/// is summed over cores, so it is set against the cores that were in play: those that ran or waited,
/// and at least one.
pub fn fraction(used: f64, throttled: f64, span: f64) -> f64 {
    throttled / (used + throttled).max(span)
}

/// The fraction of its full speed at which a pod ran, if it was held back for the fraction `stall` of
/// the time. Its demand is its use over that. A pod that hardly ran says little about what it wants,
/// so the answer is no lower than `least`.
pub fn speed(stall: f64, least: f64) -> f64 {
    (1.0 - stall).max(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_cores_that_wait_for_three_quarters_of_the_time_want_four_times_their_use() {
        assert!((100.0 / speed(fraction(100.0, 300.0, 100.0), 0.0) - 400.0).abs() < 1e-9);
        assert!((100.0 / speed(fraction(100.0, 300.0, 100.0), 0.5) - 200.0).abs() < 1e-9);
    }

    #[test]
    fn a_thread_that_mostly_sleeps_is_held_back_only_while_it_waits() {
        assert!((fraction(5.0, 10.0, 100.0) - 0.1).abs() < 1e-9);
    }
}

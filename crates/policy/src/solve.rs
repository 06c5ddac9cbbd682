//! The closed-form limits.
//!
//! Minimise Σ w (x − d)² subject to Σ p x ≤ budget and floor ≤ x ≤ ceiling. The KKT conditions give
//! x(λ) = clamp(d − λ p / w) for one λ ≥ 0. The cost of x(λ) is linear between the values of λ at
//! which a resource meets a bound, so the λ that spends the budget is found exactly.

/// One resource in the problem.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Goal {
    pub(crate) demand: f64,
    pub(crate) weight: f64,
    pub(crate) price: f64,
    pub(crate) floor: f64,
    pub(crate) ceiling: f64,
}

impl Goal {
    /// The best limit when a token is worth `lambda`.
    pub(crate) fn limit(&self, lambda: f64) -> f64 {
        (self.demand - lambda * self.price / self.weight).min(self.ceiling).max(self.floor)
    }
}

/// The λ at which the goals fit `budget`: 0 if all demand is affordable, and large enough to put
/// every limit on its floor if not even the floors are.
pub(crate) fn lambda(goals: impl Iterator<Item = Goal> + Clone, budget: f64) -> f64 {
    let cost = |lambda| goals.clone().map(|goal| goal.price * goal.limit(lambda)).sum::<f64>();
    let mut over = (0.0, cost(0.0));
    if over.1 <= budget {
        return 0.0;
    }
    let mut under = (f64::INFINITY, 0.0);
    for goal in goals.clone() {
        for bound in [goal.ceiling, goal.floor] {
            let bend = (goal.demand - bound) * goal.weight / goal.price;
            if bend > over.0 && bend < under.0 {
                let spent = cost(bend);
                if spent > budget { over = (bend, spent) } else { under = (bend, spent) }
            }
        }
    }
    if under.0.is_infinite() {
        return over.0;
    }
    over.0 + (under.0 - over.0) * (over.1 - budget) / (over.1 - under.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn goal() -> impl Strategy<Value = Goal> {
        (0.0..900.0, 0.01..10.0, 0.5..5.0, 0.0..30.0, 0.0..800.0).prop_map(
            |(demand, weight, price, floor, span): (f64, f64, f64, f64, f64)| Goal {
                demand,
                weight,
                price,
                floor,
                ceiling: floor + span,
            },
        )
    }

    fn loss(goal: &Goal, limit: f64) -> f64 {
        goal.weight * (limit - goal.demand).powi(2)
    }

    /// The least loss, by nested ternary search. It relies on convexity alone, not on λ.
    fn numeric_optimum(goals: &[Goal], budget: f64) -> f64 {
        let Some((first, rest)) = goals.split_first() else { return 0.0 };
        let for_rest: f64 = rest.iter().map(|goal| goal.price * goal.floor).sum();
        let total = |x: f64| loss(first, x) + numeric_optimum(rest, budget - first.price * x);
        let mut low = first.floor;
        let mut high = ((budget - for_rest) / first.price).clamp(low, first.ceiling);
        if rest.is_empty() {
            return loss(first, first.demand.clamp(low, high));
        }
        for _ in 0..55 {
            let third = (high - low) / 3.0;
            if total(low + third) < total(high - third) { high -= third } else { low += third }
        }
        total(low)
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_closed_form_is_the_numeric_optimum(
            goals in prop::collection::vec(goal(), 1..=3),
            spare in 0.0..2000.0,
        ) {
            let budget = goals.iter().map(|g| g.price * g.floor).sum::<f64>() + spare;
            let lambda = lambda(goals.iter().copied(), budget);
            let cost: f64 = goals.iter().map(|g| g.price * g.limit(lambda)).sum();
            let found: f64 = goals.iter().map(|g| loss(g, g.limit(lambda))).sum();
            let best = numeric_optimum(&goals, budget);
            prop_assert!(cost <= budget + 1e-6);
            prop_assert!((found - best).abs() <= 1e-5 * (1.0 + best), "{found} against {best}");
        }

        #[test]
        fn a_budget_below_the_floors_gives_the_floors(goals in prop::collection::vec(goal(), 1..=4)) {
            let lambda = lambda(goals.iter().copied(), -1.0);
            prop_assert!(goals.iter().all(|g| (g.limit(lambda) - g.floor).abs() < 1e-6));
        }
    }
}

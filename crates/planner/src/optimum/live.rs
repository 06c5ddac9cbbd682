//! Pods that change size in place, so that each step is a knapsack of its own.

use std::collections::VecDeque;

use super::{Choice, NoPlan, ONE, Profile, Profiled, Step, exact, pods_for, step_count, tenfold};

/// The most cells of the table in one step, and the most cells times profiles in all steps.
const MOST_CELLS: usize = 10_000_000;
const MOST_WORK: usize = 1_000_000_000;
/// The loss with a budget that does not buy a pod for each service.
const IMPOSSIBLE: i128 = i128::MAX;

/// One profile in one step. Tokens are counted in the largest unit that divides every profile's.
#[derive(Clone, Copy)]
struct Offer {
    profile: usize,
    units: usize,
    /// With this many pods, nothing is lost.
    enough: usize,
    /// The weighted load, and how much of it each pod serves.
    load: i128,
    served: i128,
}

impl Offer {
    fn loss(&self, pods: usize) -> i128 {
        if pods >= self.enough { 0 } else { self.load - self.served * pods as i128 }
    }

    fn price_of_all(&self) -> usize {
        self.units.saturating_mul(self.enough)
    }

    /// Lowers the least loss for each budget to what this profile gives on top of those `before`.
    fn improve(&self, before: &[i128], after: &mut [i128]) {
        for (loss, rest) in after.iter_mut().skip(self.price_of_all()).zip(before) {
            *loss = (*loss).min(*rest);
        }
        // Short of enough, each pod saves the same. So among budgets that are whole pods apart, the best
        // one to build on is the least of a sliding window.
        let mut window = VecDeque::new();
        for first in 0..self.units.min(before.len()) {
            window.clear();
            let budget = |pods: usize| first + pods * self.units;
            for top in (1..).take_while(|top| budget(*top) < before.len()) {
                let loss = |base: usize| before[budget(base)] + self.loss(top - base);
                window.pop_front_if(|base| top - *base >= self.enough);
                if before[budget(top - 1)] != IMPOSSIBLE && self.enough > 1 {
                    while window.pop_back_if(|base| loss(*base) >= loss(top - 1)).is_some() {}
                    window.push_back(top - 1);
                }
                if let Some(best) = window.front() {
                    after[budget(top)] = after[budget(top)].min(loss(*best));
                }
            }
        }
    }
}

/// The profiles that meet the goal, but for those that another beats in both tokens and concurrency.
fn usable(service: &Profiled) -> Result<Vec<(usize, Profile)>, NoPlan> {
    let all = service.profiles.iter().copied().enumerate();
    let mut fast = Vec::from_iter(all.filter(|(_, it)| it.latency_ms <= service.goal_ms));
    fast.sort_by(|(_, a), (_, b)| {
        a.tokens.cmp(&b.tokens).then(b.concurrency.total_cmp(&a.concurrency))
    });
    fast.dedup_by(|(_, dearer), (_, kept)| dearer.concurrency <= kept.concurrency);
    if fast.is_empty() {
        let best_ms = service.profiles.iter().map(|it| it.latency_ms).fold(f64::INFINITY, f64::min);
        let (name, goal_ms) = (service.name.clone(), service.goal_ms);
        return Err(NoPlan::TooSlow { name, goal_ms, best_ms });
    }
    Ok(fast)
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// Each service's cheapest way to lose nothing, if all of them fit.
fn serve_all(offers: &[Vec<Offer>], budget: usize) -> Option<Vec<(Offer, usize)>> {
    let cheapest = offers.iter().filter_map(|own| own.iter().min_by_key(|it| it.price_of_all()));
    let price = cheapest.clone().map(Offer::price_of_all).fold(0, usize::saturating_add);
    (price <= budget).then(|| cheapest.map(|offer| (*offer, offer.enough)).collect())
}

/// Each service's offer and pods, for the least loss and then the fewest tokens.
fn ration(offers: &[Vec<Offer>], budget: usize) -> Vec<(Offer, usize)> {
    // The least loss of the first so many services, with at most so many units.
    let mut table = vec![vec![0; budget + 1]];
    for (place, own) in offers.iter().enumerate() {
        let mut losses = vec![IMPOSSIBLE; budget + 1];
        own.iter().for_each(|offer| offer.improve(&table[place], &mut losses));
        table.push(losses);
    }
    let last = &table[offers.len()];
    let mut left = last.partition_point(|loss| *loss > last[budget]);
    let mut chosen = Vec::new();
    for (own, [before, after]) in offers.iter().zip(table.array_windows()).rev() {
        let mut all = own.iter().flat_map(|offer| {
            (1..=offer.enough.min(left / offer.units)).map(move |pods| (*offer, pods))
        });
        let found = all.find(|(offer, pods)| {
            before[left - pods * offer.units] == after[left] - offer.loss(*pods)
        });
        left -= found.map_or(0, |(offer, pods)| pods * offer.units);
        chosen.extend(found);
    }
    chosen.reverse();
    chosen
}

/// For each step, the profiles and pods within `total` that leave the least weighted load unserved, and
/// of those the ones with the fewest tokens.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they saturate")]
pub fn least_unserved(services: &[Profiled], total: f64) -> Result<Vec<Step>, NoPlan> {
    let usable = services.iter().map(usable).collect::<Result<Vec<_>, _>>()?;
    let least: u64 = usable.iter().map(|own| own[0].1.tokens).sum();
    if least as f64 > total {
        return Err(NoPlan::TotalTooSmall(least));
    }
    let unit = usable.iter().flatten().map(|(_, it)| it.tokens).fold(0, common_divisor).max(1);
    let budget = (total as u64 / unit) as usize;
    let offers = |step: usize| {
        let own = |(service, profiles): (&Profiled, &Vec<(usize, Profile)>)| {
            let (load, weight) = (service.load[step], exact(service.weight));
            Vec::from_iter(profiles.iter().map(|(profile, it)| Offer {
                profile: *profile,
                units: (it.tokens / unit) as usize,
                enough: if weight == 0 { 1 } else { pods_for(load, it) as usize },
                load: weight * tenfold(load, it).0,
                served: weight * tenfold(load, it).1,
            }))
        };
        Vec::from_iter(services.iter().zip(&usable).map(own))
    };
    let steps = 0..step_count(services);
    let short = steps.clone().filter(|step| serve_all(&offers(*step), budget).is_none()).count();
    let work = short * budget * usable.iter().map(Vec::len).sum::<usize>();
    if work > MOST_WORK || short > 0 && budget * services.len() > MOST_CELLS {
        return Err(NoPlan::TooLarge("give fewer steps, or round the profiles' tokens to tens"));
    }
    let step = |step| {
        let offers = offers(step);
        let chosen = serve_all(&offers, budget).unwrap_or_else(|| ration(&offers, budget));
        let units: usize = chosen.iter().map(|(offer, pods)| offer.units * pods).sum();
        let loss: i128 = chosen.iter().map(|(offer, pods)| offer.loss(*pods)).sum();
        let choice =
            |(offer, pods): (Offer, _)| Choice { profile: offer.profile, replicas: pods as u64 };
        Step {
            choices: chosen.into_iter().map(choice).collect(),
            tokens: units as f64 * unit as f64,
            score: loss as f64 / (10.0 * ONE * ONE),
        }
    };
    Ok(steps.map(step).collect())
}

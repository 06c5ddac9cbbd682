use ration_planner::tokens::{Latency, Limit, Report, Standing};

use crate::bed::{Bed, TARGET, pod};

#[test]
fn tokens_follow_a_rise_at_once_and_a_fall_within_a_minute_and_the_rest_stays_unreserved() {
    let mut bed = Bed::new(2000.0, &[(2, 200.0), (1, 0.0)]);
    assert_eq!(bed.run(60), "150 150 | 50");
    bed.demands = vec![0.0, 200.0];
    assert_eq!(bed.run(15), "113 113 | 300");
    assert_eq!((bed.run(45), bed.reasons()), ("50 50 | 300".into(), "GoalMet GoalMet".into()));
}

#[test]
fn a_steady_load_or_a_small_change_writes_nothing() {
    let mut bed = Bed::new(2000.0, &[(2, 200.0)]);
    bed.run(600);
    for demand in [208.0, 192.0] {
        bed.demands[0] = demand;
        assert_eq!((bed.run(120), bed.writes), ("150 150".into(), 2));
    }
    bed.plan.total = 296.0;
    assert_eq!(bed.run(15), "144 144", "a small cut is made if the total needs it");
}

#[test]
fn a_pod_that_gets_more_of_the_load_gets_more_of_the_tokens() {
    let mut bed = Bed { skew: vec![0.8, 0.2], ..Bed::new(2000.0, &[(2, 200.0)]) };
    assert_eq!(bed.run(60), "240 60");
}

#[test]
fn a_short_total_is_shared_by_weight_and_work_with_no_goal_is_served_last() {
    let mut bed = Bed::new(450.0, &[(1, 200.0), (1, 200.0), (1, 200.0)]);
    (bed.at(0).entry.weight, bed.at(2).entry.target) = (2.0, None);
    assert_eq!(bed.run(60), "250 | 150 | 50");
    assert_eq!(bed.reasons(), "GoalMet GoalMet Limited(TotalTooSmall)");
    assert_eq!(
        (bed.outcomes[0].limit, bed.enough.to_string()),
        (Some(Limit::TotalTooSmall), "820".into())
    );
    bed.plan.total = bed.enough;
    assert_eq!(bed.run(15), "300 | 300 | 220");
    assert_eq!(bed.reasons(), "GoalMet GoalMet FollowsDemand");
}

#[test]
fn a_miss_raises_the_margin_once_a_window_and_calm_lowers_it_slowly() {
    let mut bed = Bed::new(2000.0, &[(4, 200.0)]);
    bed.run(90);
    bed.miss(1.2);
    let margins = [15, 75, 15].map(|seconds| (bed.run(seconds), bed.margin()).1);
    assert_eq!(
        (margins, bed.reasons()),
        (["1.8", "1.8", "2.16"].map(String::from), "CatchingUp".into())
    );
    bed.miss(100.0);
    assert_eq!((bed.run(600), bed.margin()), ("200 200 200 200".into(), "4".into()));
    (bed.has_savings, bed.at(0).latency) = (true, Latency::Seconds(0.5 * TARGET));
    let margins = [120, 15, 60, 3600].map(|seconds| (bed.run(seconds), bed.margin()).1);
    assert_eq!(margins, ["4", "3.8", "3.61", "1.1"]);
}

#[test]
fn the_margin_is_not_cut_while_savings_hide_a_shortfall() {
    let mut bed = Bed::new(2000.0, &[(1, 100.0)]);
    bed.at(0).latency = Latency::Seconds(0.1 * TARGET);
    for _ in 0..4 {
        bed.demands[0] = 100.0;
        bed.run(90);
        bed.demands[0] = 200.0;
        bed.run(15);
    }
    assert_eq!(bed.margin(), "1.5");
}

#[test]
fn a_goal_out_of_reach_says_why_and_raises_no_margin() {
    type Cause = fn(&mut Bed);
    let causes: [(Cause, &str, &str); 4] = [
        (|bed| bed.plan.total = 200.0, "200", "Limited(TotalTooSmall)"),
        (|bed| bed.at(0).entry.pod_tokens = 50.0..=250.0, "250", "Limited(AtMax)"),
        (|bed| bed.node = 220.0, "220", "Limited(NodeFull)"),
        (|bed| bed.has_savings = true, "300", "NotLimitedByTokens"),
    ];
    for (cause, tokens, reason) in causes {
        let mut bed = Bed::new(2000.0, &[(1, 200.0)]);
        bed.miss(3.0);
        cause(&mut bed);
        assert_eq!([bed.run(600), bed.reasons(), bed.margin()], [tokens, reason, "1.5"]);
    }
}

#[test]
fn a_full_node_serves_goals_first_and_hands_tokens_over_in_one_round() {
    let mut bed = Bed { node: 400.0, ..Bed::new(2000.0, &[(1, 0.0), (1, 400.0)]) };
    bed.at(1).entry.target = None;
    assert_eq!(bed.run(60), "50 | 350");
    bed.demands[0] = 200.0;
    assert_eq!(bed.run(15), "300 | 100");
}

#[test]
fn with_no_data_a_workload_keeps_what_it_has_and_counts_unless_the_total_falls() {
    let mut bed = Bed::new(600.0, &[(2, 200.0), (1, 100.0)]);
    bed.run(60);
    (bed.at(0).latency, bed.demands) = (Latency::Missing, vec![0.0, 1000.0]);
    assert_eq!(
        [bed.run(600), bed.reasons(), bed.margin()],
        ["150 150 | 300", "NoData GoalMet", "1.5"]
    );
    bed.plan.total = 250.0;
    assert_eq!(bed.run(15), "100 100 | 50");
}

#[test]
fn a_pod_that_is_not_heard_of_counts_as_the_ledger_has_it_and_its_workload_holds() {
    let mut bed = Bed::new(600.0, &[(2, 200.0), (1, 100.0)]);
    bed.run(60);
    (bed.at(0).pods[0].report, bed.demands) = (None, vec![0.0, 1000.0]);
    assert_eq!([bed.run(600), bed.reasons()], ["150 150 | 300", "NoData GoalMet"]);
}

#[test]
fn with_few_requests_the_margin_stays_and_demand_is_followed() {
    let mut bed = Bed::new(600.0, &[(1, 100.0)]);
    bed.at(0).latency = Latency::FewRequests;
    assert_eq!([bed.run(3600), bed.reasons(), bed.margin()], ["150", "FewRequests", "1.5"]);
}

#[test]
fn nothing_is_taken_away_on_a_glimpse() {
    let mut bed = Bed { second: 10, ..Bed::new(600.0, &[(1, 0.0)]) };
    bed.at(0).pods[0].report = Some(Report { tokens: 300.0, revision: 3, is_open: true });
    assert_eq!([bed.run(5), bed.run(15)], ["300", "50"]);
}

#[test]
fn an_operators_pod_and_a_workload_that_scales_itself_are_left_alone_and_count() {
    let mut bed = Bed::new(700.0, &[(2, 1000.0), (1, 1000.0)]);
    bed.at(0).pods[0].report = Some(Report { tokens: 500.0, revision: 1, is_open: false });
    bed.at(1).standing = Standing::Conflict;
    bed.at(1).count.bounds = Some(2..=4);
    assert_eq!([bed.run(60), bed.reasons()], ["500 150 | 50", "GoalMet Conflict"]);
}

#[test]
fn pods_are_resized_first_added_at_their_most_and_removed_one_by_one_after_five_minutes() {
    let mut bed = Bed::new(5000.0, &[(1, 260.0)]);
    bed.at(0).count.bounds = Some(1..=3);
    assert_eq!(bed.run(60), "390");
    bed.demands[0] = 2000.0;
    assert_eq!([bed.run(15), bed.run(15), bed.run(60)], ["390 50", "390 400 50", "390 400 400"]);
    assert_eq!(bed.outcomes[0].limit, Some(Limit::AtMax));
    bed.demands[0] = 200.0;
    let counts = [345, 30, 255, 45].map(|seconds| bed.run(seconds).split(' ').count());
    assert_eq!((counts, bed.run(60)), ([3, 2, 2, 1], "300".into()));
}

#[test]
fn a_count_that_is_not_the_plans_or_is_zero_is_never_changed() {
    assert_eq!(Bed::new(5000.0, &[(2, 2000.0)]).run(600), "400 400");
    let mut bed = Bed::new(5000.0, &[(0, 0.0)]);
    bed.at(0).count.bounds = Some(1..=3);
    assert_eq!((bed.run(600), bed.outcomes[0].replicas), (String::new(), 0));
}

#[test]
fn a_count_is_brought_within_its_bounds_and_a_full_node_adds_a_pod() {
    let mut bed = Bed::new(5000.0, &[(1, 0.0), (5, 0.0)]);
    (bed.at(0).count.bounds, bed.at(1).count.bounds) = (Some(3..=4), Some(1..=2));
    assert_eq!(bed.run(15), "50 50 50 | 50 50");
    let mut bed = Bed { node: 200.0, ..Bed::new(5000.0, &[(1, 200.0)]) };
    bed.at(0).count.bounds = Some(1..=4);
    assert_eq!(bed.run(15), "200 50");
}

#[test]
fn a_pod_is_added_only_if_its_manifest_is_paid_for_and_what_is_too_little_goes_to_others() {
    let mut bed = Bed::new(900.0, &[(1, 1000.0), (1, 1000.0)]);
    (bed.at(0).count.bounds, bed.at(0).count.arrival) = (Some(1..=4), 200.0);
    bed.at(1).entry.pod_tokens = 50.0..=900.0;
    assert_eq!(bed.run(60), "400 | 500");
    bed.plan.total = 1300.0;
    assert_eq!(bed.run(15), "400 200 | 700");
}

#[test]
fn a_rollout_past_the_total_is_cut_back_and_pods_that_have_no_node_yet_count() {
    let mut bed = Bed::new(600.0, &[(2, 1000.0)]);
    bed.run(60);
    bed.at(0).pods.push(pod("surge".into(), 50.0));
    assert_eq!(bed.run(15), "200 200 200");
    bed.at(0).count.wanted = 6;
    assert_eq!(bed.run(15), "150 150 150");
}

#[test]
fn a_total_below_the_guarantees_takes_pods_down_to_their_manifests() {
    let mut bed = Bed::new(600.0, &[(2, 1000.0)]);
    bed.at(0).pods.iter_mut().for_each(|pod| pod.manifest = 10.0);
    let sizes = [60.0, 0.0].map(|total| {
        bed.plan.total = total;
        bed.run(60)
    });
    assert_eq!(sizes, ["30 30", "10 10"]);
}

#[test]
fn a_pod_stays_while_the_others_could_not_take_its_load_and_one_with_no_node_goes() {
    let mut bed = Bed { node: 260.0, ..Bed::new(5000.0, &[(2, 160.0)]) };
    bed.at(0).count.bounds = Some(1..=2);
    assert_eq!([bed.run(330), bed.run(330)], ["120 120"; 2]);
    (bed.at(0).count.wanted, bed.at(0).count.bounds, bed.demands[0]) = (3, Some(1..=3), 100.0);
    bed.run(360);
    assert_eq!(bed.at(0).count.wanted, 2);
}

#[test]
fn a_count_that_has_not_come_about_is_asked_for_again_while_it_is_needed() {
    for (demand, pods) in [(400.0, "400 50"), (100.0, "150")] {
        let mut bed = Bed::new(5000.0, &[(1, demand)]);
        (bed.at(0).count.bounds, bed.at(0).count.adding) = (Some(1..=4), 2);
        assert_eq!(bed.run(15), pods);
    }
}

#[test]
fn a_workload_that_falls_silent_while_it_starves_is_still_helped_and_one_that_never_spoke_is_not() {
    for (first, expected) in
        [(Latency::Seconds(9.0), "300 CatchingUp"), (Latency::Missing, "50 NoData")]
    {
        let mut bed = Bed { has_savings: false, ..Bed::new(100.0, &[(1, 200.0)]) };
        bed.at(0).latency = first;
        bed.run(60);
        (bed.at(0).latency, bed.plan.total) = (Latency::Missing, 900.0);
        assert_eq!(format!("{} {}", bed.run(600), bed.reasons()), expected);
    }
}

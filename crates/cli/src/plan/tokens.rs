//! `ration plan tokens`: what the best plan could do with a total.

use anyhow::Result;
use ration_planner::optimum::{Choice, Step, least_unserved, most_reward};
use ration_policy::Reservation;
use serde_json::{Value, json};

use super::files::{Case, Files};
use crate::output::{self, say, table, tidy};
use crate::plot::Format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The most that the services hold together
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    tokens: Reservation,
    #[arg(long, default_value = "live")]
    rules: Rules,
    #[arg(short, long, default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Rules {
    /// Pods change size in place: leave the least load unserved, and then hold the fewest tokens
    Live,
    /// A new size is a new revision, as in the DRL Knative autoscaler's benchmark: earn the most reward
    Knative,
}

pub fn run(args: &Args) -> Result<()> {
    let (case, total) = (args.files.read(args.rules == Rules::Knative)?, args.tokens.get());
    let (steps, measure) = match args.rules {
        Rules::Live => (least_unserved(&case.services, total)?, "unserved"),
        Rules::Knative => (most_reward(&case.services, &case.rollouts, total)?, "reward"),
    };
    let mean_tokens = steps.iter().map(|step| step.tokens).sum::<f64>() / steps.len() as f64;
    let score = steps.iter().map(|step| step.score).sum::<f64>();
    if args.output == Format::Json {
        let steps = Vec::from_iter(steps.iter().map(|step| describe(&case, step)));
        let [mean_tokens, score] = [mean_tokens, score].map(tidy);
        return output::json(&json!({"steps": steps, "mean_tokens": mean_tokens, measure: score}));
    }
    let names = case.services.iter().map(|service| service.name.as_str());
    let header = ["step"].into_iter().chain(names).chain(["tokens", measure]);
    let mut rows = vec![Vec::from_iter(header.map(str::to_uppercase))];
    rows.extend(case.steps.iter().zip(&steps).map(|(name, step)| row(&case, name, step)));
    table(&rows)?;
    say("Each service shows its pods × their tokens, and the profile.")?;
    let outcome = match (args.rules, steps.iter().filter(|step| step.score > 0.0).count()) {
        (Rules::Knative, _) => format!("earns a reward of {}", brief(score)),
        (Rules::Live, 0) => "serves all of the load".to_owned(),
        (Rules::Live, short) => {
            format!("leaves {} unserved, in {short} of {} steps", brief(score), steps.len())
        }
    };
    Ok(say(format!(
        "The plan holds {mean_tokens:.0} of {total} tokens on average, and {outcome}."
    ))?)
}

fn brief(score: f64) -> String {
    (if score.abs() < 1.0 { tidy(score) } else { (score * 100.0).round() / 100.0 }).to_string()
}

fn describe(case: &Case, step: &Step) -> Value {
    let each = case.services.iter().zip(&case.numbers).zip(&step.choices);
    each.map(|((service, numbers), Choice { profile, replicas })| {
        (service.name.clone(), json!({"profile": numbers[*profile], "replicas": replicas}))
    })
    .collect()
}

fn row(case: &Case, name: &str, step: &Step) -> Vec<String> {
    let each = case.services.iter().zip(&case.numbers).zip(&step.choices);
    let cells = each.map(|((service, numbers), &Choice { profile, replicas })| {
        format!("{replicas} × {} (#{})", service.profiles[profile].tokens, numbers[profile])
    });
    let sums = [step.tokens.to_string(), brief(step.score)];
    [name.to_owned()].into_iter().chain(cells).chain(sums).collect()
}

//! Benchmarks of placement, replicas and plans, on modelled nodes that run the production policy. Arguments
//! pick benchmarks by name; with none, all run.

mod model;
mod placement;
mod plans;
mod ranking;
mod replicas;

use anyhow::Result;

type Benchmark = fn() -> Result<()>;

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let benchmarks: [(&str, Benchmark); _] = [
        ("ranking", ranking::run),
        ("placement", placement::run),
        ("packing", placement::compare_packings),
        ("replicas", replicas::run),
        ("plans", plans::run),
        ("rounds", plans::time_rounds),
    ];
    for (name, benchmark) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            print!("{name}: ");
            benchmark()?;
        }
    }
    Ok(())
}

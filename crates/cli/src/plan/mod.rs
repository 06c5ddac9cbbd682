//! `ration plan`: the best plan for a case that files describe. It needs no cluster.

mod files;
mod tokens;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum What {
    /// The best profiles and replicas for services that share a total, step by step
    Tokens(tokens::Args),
}

pub fn run(what: &What) -> Result<()> {
    match what {
        What::Tokens(args) => tokens::run(args),
    }
}

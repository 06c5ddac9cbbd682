//! `ration place`: where a new pod would do best, and why.

use anyhow::{Result, ensure};
use ration_policy::Reservation;
use ration_proto::v1::{RankNodesRequest, RankedNode};

use crate::client::{Need, Server};
use crate::get::{Column, Format, show};

#[derive(clap::Args)]
pub struct Args {
    /// The pod's reservation
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    tokens: Reservation,
    /// The memory that it needs, such as 8GiB
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = crate::options::size)]
    memory: Option<u64>,
    /// Its GPU slots; on plain hosts, any number but 0 asks for a GPU
    #[arg(long, value_name = "N", allow_hyphen_values = true, default_value_t = 0)]
    gpu_slots: u32,
    /// A pod whose mix of CPU and GPU it will have, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "POD")]
    like: Option<String>,
    #[arg(short, long, default_value = "table")]
    output: Format,
}

const COLUMNS: &[Column<RankedNode>] = &[
    ("NODE", |node| node.name.clone()),
    ("SCORE", |node| node.score.map_or("out".to_owned(), |score| format!("{score:.1}"))),
    ("REASON", |node| node.reason.clone()),
];

pub fn run(args: Args, server: &Server) -> Result<()> {
    let client = server.connect(Need::Read)?;
    ensure!(
        !client.is_agent,
        "{} knows one node: name a collector with --server or --context",
        client.label
    );
    let qualify = |pod: String| match client.namespace.as_str() {
        namespace if namespace.is_empty() || pod.contains('/') => pod,
        namespace => format!("{namespace}/{pod}"),
    };
    let request = RankNodesRequest {
        tokens: args.tokens.get(),
        memory_bytes: args.memory.unwrap_or(0),
        gpu_slots: args.gpu_slots,
        like: args.like.map(qualify).unwrap_or_default(),
    };
    let nodes = client.call(client.placement().rank_nodes(request))?.nodes;
    ensure!(!nodes.is_empty(), "no node has reported");
    show(&nodes, args.output, COLUMNS, &[], "")?;
    ensure!(nodes[0].score.is_some(), "no node can take the pod");
    Ok(())
}

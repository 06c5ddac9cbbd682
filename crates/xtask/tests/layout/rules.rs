//! What may import what. Each function returns a line for each fault.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::imports::{Crate, Import, Target};

/// What each package may depend on, of the workspace's own. Any other may depend on none.
const ARROWS: [(&str, &[&str]); 10] = [
    (
        "ration",
        &[
            "ration-agent",
            "ration-collector",
            "ration-logs",
            "ration-planner",
            "ration-prometheus",
            "ration-sim",
            // The CLI is also a client, parses terms, and runs commands under the shim.
            "ration-api",
            "ration-kube",
            "ration-policy",
            "ration-proto",
            "ration-shim-embed",
            "ration-shim-protocol",
        ],
    ),
    (
        "ration-agent",
        &[
            "ration-api",
            "ration-kube",
            "ration-policy",
            "ration-proto",
            "ration-shim-embed",
            "ration-shim-protocol",
        ],
    ),
    (
        "ration-collector",
        &[
            "ration-api",
            "ration-kube",
            "ration-planner",
            "ration-policy",
            "ration-prometheus",
            "ration-proto",
        ],
    ),
    ("ration-api", &["ration-proto"]),
    ("ration-logs", &["ration-policy", "ration-sim"]),
    ("ration-planner", &["ration-policy"]),
    ("ration-prometheus", &["ration-api", "ration-logs"]),
    ("ration-sim", &["ration-policy"]),
    ("gemini-shim", &["ration-shim-protocol"]),
    ("xtask", &["ration-cores"]),
];

/// The agent's folders. Each may import those in later groups, and none in its own.
const LAYERS: [&[&str]; 7] = [
    &["daemon"],
    &["api"],
    &["sources"],
    &["runtime"],
    &["host", "engine"],
    &["config"],
    &["model"],
];
/// These reach the engine only through the runtime.
const AWAY_FROM_ENGINE: [&str; 2] = ["api", "sources"];

/// `package` is one of those that `cargo metadata` lists.
pub fn wrong_dependencies(package: &Value) -> Vec<String> {
    let arrows = ARROWS.iter().find(|(name, _)| package["name"] == *name);
    let allowed = arrows.map_or([].as_slice(), |(_, allowed)| allowed);
    let dependencies = package["dependencies"].as_array().unwrap().iter();
    dependencies
        .filter(|dependency| dependency["kind"].is_null() && dependency["path"].is_string())
        .map(|dependency| dependency["name"].as_str().unwrap())
        .filter(|name| !allowed.contains(name))
        .map(|name| {
            format!("{} must not depend on {name}", package["manifest_path"].as_str().unwrap())
        })
        .collect()
}

/// Every import between siblings that is part of a cycle.
pub fn cycles(imports: &[Import]) -> Vec<String> {
    let mut edges: BTreeMap<(&[String], &[String]), &Import> = BTreeMap::new();
    for import in imports {
        let Target::Module(to) = &import.target else { continue };
        // Where the two paths part, they name siblings. If they never do, one holds the other.
        if let Some(depth) = import.from.iter().zip(to).position(|(from, to)| from != to) {
            edges.entry((&import.from[..=depth], &to[..=depth])).or_insert(import);
        }
    }
    let leads = |start: &[String], goal: &[String]| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(at) = next.pop() {
            let onward = edges.keys().filter(|(from, _)| *from == at).map(|(_, to)| *to);
            next.extend(onward.filter(|to| seen.insert(*to)));
        }
        seen.contains(goal)
    };
    let cyclic = edges.iter().filter(|((from, to), _)| leads(to, from));
    cyclic
        .map(|((from, to), import)| {
            format!("{import}, but {} leads back to {}", to.join("::"), from.join("::"))
        })
        .collect()
}

pub fn against_the_layers(agent: &Crate) -> Vec<String> {
    let layer = |folder: &str| LAYERS.iter().position(|folders| folders.contains(&folder));
    let strays = agent.top_modules().filter(|(name, _)| layer(name).is_none());
    let mut faults: BTreeSet<String> = strays
        .map(|(name, file)| format!("{}: {name} is not one of the agent's folders", file.display()))
        .collect();
    for import in agent.imports() {
        let from = import.from.first().map_or("the root", String::as_str);
        match &import.target {
            Target::Module(to) => {
                let Some(to) = to.first().filter(|to| *to != from) else { continue };
                let goes_back = layer(from).zip(layer(to)).is_some_and(|(from, to)| to <= from);
                if goes_back || (to == "engine" && AWAY_FROM_ENGINE.contains(&from)) {
                    faults.insert(format!("{import}, but {from} must not import {to}"));
                }
            }
            Target::Foreign(path) => {
                let is_v1 = matches!(&path[..], [krate, v1, ..] if krate == "ration_proto" && (v1 == "v1" || v1 == "*"));
                if is_v1 && from != "api" {
                    faults.insert(format!("{import}, but only api may name ration_proto::v1"));
                }
            }
        }
    }
    faults.into_iter().collect()
}

//! Generates the gRPC code with protox, so that building needs no protoc.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ration");
    let descriptors = protox::compile(["ration/v1/ration.proto"], ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("ration.v1.bin"), descriptors.encode_to_vec())?;
    let mut builder = tonic_prost_build::configure().btree_map(".");
    for shown_as_json in [
        "Pod",
        "Resource",
        "Node",
        "Gpu",
        "RankedNode",
        "Account",
        "OutsideProcess",
        "Trial",
        "Plan",
        "PlanCondition",
        "PlanWorkload",
    ] {
        builder = builder.message_attribute(
            format!(".ration.v1.{shown_as_json}"),
            "#[derive(serde::Serialize)]",
        );
    }
    builder.compile_fds(descriptors)?;

    println!("cargo::rerun-if-changed=kubelet");
    let files =
        ["deviceplugin.proto", "dra.proto", "pluginregistration.proto", "podresources.proto"];
    let kubelet = protox::compile(files, ["kubelet"])?;
    tonic_prost_build::configure().compile_fds(kubelet)?;
    Ok(())
}

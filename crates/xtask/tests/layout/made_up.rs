//! The checker itself, on small trees.

use std::fs;

use serde_json::json;

use crate::imports::Crate;
use crate::rules::{against_the_layers, cycles, wrong_dependencies};

fn tree(files: &[(&str, &str)]) -> Crate {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = dir.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    Crate::read(dir.path(), "lib.rs".as_ref())
}

/// The cycles when `a` imports `b`, the root has `in_root`, and `b` is as given.
fn cycles_with(in_root: &str, b: &str) -> Vec<String> {
    let root = format!("mod a; mod b; {in_root}");
    let a = "use crate::b::B; pub struct A;";
    cycles(&tree(&[("lib.rs", &root), ("a.rs", a), ("b/mod.rs", b)]).imports())
}

#[test]
fn a_cycle_names_each_file_and_import() {
    assert_eq!(
        cycles_with("", "use crate::a::A;"),
        [
            "a.rs imports crate::b::B, but b leads back to a",
            "b/mod.rs imports crate::a::A, but a leads back to b"
        ]
    );
}

#[test]
fn every_way_to_name_a_sibling_counts() {
    for (root, b) in [
        ("", "use super::{a::{self as other}};"),
        ("", "use crate::a::*;"),
        ("", "fn f() { crate::a::f() }"),
        ("", "fn f() { use self::super::a; }"),
        ("", "struct B(Vec<super::a::A>);"),
        ("", "impl crate::a::Trait for B {}"),
        ("", "fn f() { println!(\"{}\", [x.y(crate::a::N)]) }"),
        ("", "m! { fn f(x: crate::a::A) as real {} }"),
        ("", "m! { use crate::{a::A}; }"),
        ("", "macro_rules! m { () => { $crate::a::f() } }"),
        ("", "#[arg(value_parser = crate::a::f)] struct B;"),
        ("", "#[cfg(not(test))] use crate::a::A;"),
        ("", "#[cfg(any(test, unix))] use crate::a::A;"),
        ("", "mod child { use super::super::a::A; }"),
        ("", "use crate as root; fn f() { root::a::f() }"),
        ("pub use a::A;", "use crate::A;"),
        ("pub use self::a::A as Other;", "fn f(_: crate::Other) {}"),
        ("pub use a::*;", "use crate::A;"),
        ("use a::A;", "use super::*; struct B(A);"),
    ] {
        assert_eq!(cycles_with(root, b).len(), 2, "{root} {b}");
    }
}

#[test]
fn tests_parents_and_other_crates_are_free_to_use() {
    for (root, b) in [
        ("", "#[cfg(test)] mod tests { use crate::a::A; }"),
        ("", "#[cfg(test)] mod in_a_file_that_is_not_read;"),
        ("", "#[cfg(all(unix, test))] use crate::a::A;"),
        ("", "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }"),
        ("", "/// See [`crate::a::A`].\nconst B: &str = \"crate::a::A\";"),
        ("", "use other::a::A; use a::a; fn f(a: u8) { a::a(a) }"),
        ("pub use a::*; fn shared(_: a::A) {}", "use crate::shared;"),
        ("", "mod child { use super::B; } use child::C; pub struct B;"),
    ] {
        assert_eq!(cycles_with(root, b), [""; 0], "{root} {b}");
    }
}

#[test]
fn a_cycle_is_found_at_any_depth_and_length() {
    let found = cycles(
        &tree(&[
            ("lib.rs", "mod top;"),
            ("top.rs", "mod x; mod y; mod z; mod bystander { use super::x::X; } use x::X;"),
            ("top/x.rs", "mod deep { use crate::top::y::Y; }"),
            ("top/y.rs", "use super::z::Z;"),
            ("top/z.rs", "use super::X;"),
        ])
        .imports(),
    );
    assert_eq!(found.len(), 3, "{found:?}");
    assert_eq!(found[2], "top/z.rs imports super::X, but top::x leads back to top::z");
}

/// The faults of an agent in which `folder` has this code.
fn faults_with(folder: &str, code: &str) -> Vec<String> {
    let all = ["daemon", "api", "sources", "runtime", "host", "engine", "config", "model"];
    let others = all.iter().filter(|name| **name != folder).map(|name| format!("mod {name} {{}}"));
    let root = format!("{} mod {folder}; pub use daemon::serve;", others.collect::<String>());
    against_the_layers(&tree(&[("lib.rs", &root), (&format!("{folder}.rs"), code)]))
}

#[test]
fn each_of_the_agents_folders_may_import_only_these() {
    let allowed = [
        ("daemon", "api sources runtime host engine config model"),
        ("api", "sources runtime host config model"),
        ("sources", "runtime host config model"),
        ("runtime", "host engine config model"),
        ("host", "config model"),
        ("engine", "config model"),
        ("config", "model"),
        ("model", ""),
    ];
    for (from, expected) in allowed {
        let others = allowed.iter().map(|(to, _)| *to).filter(|to| *to != from);
        let passes = |to: &&str| faults_with(from, &format!("use crate::{to}::Item;")).is_empty();
        assert_eq!(others.filter(passes).collect::<Vec<_>>().join(" "), expected, "{from}");
    }
    assert_eq!(
        faults_with("host", "use crate::serve;"),
        ["host.rs imports crate::serve, but host must not import daemon"]
    );
}

#[test]
fn only_api_names_the_protocol_and_no_other_folder_may_exist() {
    for code in [
        "use ration_proto::{kubelet, v1::Pod};",
        "fn f(_: ration_proto::v1::Pod) {}",
        "use ration_proto as proto; fn f(_: proto::v1::Pod) {}",
        "use ration_proto; fn f(_: ration_proto::v1::Pod) {}",
    ] {
        assert_eq!(faults_with("api", code), [""; 0]);
        assert_eq!(faults_with("sources", code).len(), 1, "{code}");
    }
    assert_eq!(faults_with("sources", "use ration_proto::kubelet::v1;"), [""; 0]);
    assert_eq!(faults_with("util", ""), ["util.rs: util is not one of the agent's folders"]);
}

#[test]
fn only_a_normal_dependency_on_the_workspace_must_follow_an_arrow() {
    let dependencies = json!([
        {"name": "ration-policy", "kind": null, "path": "policy"},
        {"name": "ration-agent", "kind": null, "path": "agent"},
        {"name": "ration-fuzz", "kind": "dev", "path": "fuzz"},
        {"name": "serde", "kind": null},
    ]);
    let faults = |name: &str| {
        wrong_dependencies(
            &json!({"name": name, "manifest_path": "x", "dependencies": dependencies}),
        )
    };
    assert_eq!(faults("ration-sim"), ["x must not depend on ration-agent"]);
    assert_eq!(faults("a-new-crate").len(), 2);
}

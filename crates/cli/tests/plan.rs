//! `ration plan tokens` on the example's files, and on files with mistakes.

mod common;

use std::fs;

use common::{examples, json, ration};

const FILES: &str =
    "plan tokens --services quota/services.csv --profiles quota/profiles.csv --load quota/load.csv";

fn assert_near(found: &serde_json::Value, expected: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() < 0.006, "{found} is not {expected}");
}

/// What it prints once one of the files has been edited.
fn edited(file: &str, flags: &str, edit: impl Fn(&str) -> String) -> Result<String, String> {
    let (dir, old) = (tempfile::tempdir().unwrap(), format!("quota/{file}.csv"));
    let new = dir.path().join("edited.csv");
    fs::write(&new, edit(&fs::read_to_string(examples().join(&old)).unwrap())).unwrap();
    ration(&format!("{} --tokens 2000 {flags}", FILES.replace(&old, new.to_str().unwrap())))
}

#[test]
fn live_plans_are_the_known_optima() {
    for (total, unserved, mean_tokens) in [
        (4000, 0.0, 2139.47),
        (2600, 0.0, 2139.47),
        (2400, 7.5, 2118.42),
        (2200, 58.5, 2018.42),
        (2000, 156.5, 1881.58),
        (1600, 434.5, 1565.79),
    ] {
        let plan = json(&format!("{FILES} --tokens {total}"));
        assert_near(&plan["unserved"], unserved);
        assert_near(&plan["mean_tokens"], mean_tokens);
        assert_eq!(plan["steps"].as_array().unwrap().len(), 19);
    }
}

#[test]
fn knative_plans_are_the_known_optima() {
    for (total, reward) in [(4000, 69_786.99), (2400, 29_025.97), (1600, 647.48)] {
        assert_near(&json(&format!("{FILES} --tokens {total} --rules knative"))["reward"], reward);
    }
}

#[test]
fn the_manual_shows_what_it_prints() {
    let (printed, manual) = (
        ration(&format!("{FILES} --tokens 2000")).unwrap(),
        include_str!("../../../docs/plan-tokens.md"),
    );
    let shown = manual.split("```").nth(1).unwrap().lines().skip(2).filter(|line| *line != "…");
    assert!(shown.clone().count() > 4);
    shown.for_each(|line| assert!(printed.lines().any(|it| it == line), "{line}\n{printed}"));
}

#[test]
fn files_as_people_save_them_give_the_same_plan() {
    let clean = ration(&format!("{FILES} --tokens 2000 -o json"));
    let as_excel = |text: &str| format!("\u{feff}{}", text.replace(',', ";").replace('\n', "\r\n"));
    let reversed = |text: &str| {
        let lines = text.lines().map(|line| Vec::from_iter(line.rsplit(',')).join(" , "));
        format!("My table\n\n{}", Vec::from_iter(lines).join("\n"))
    };
    for file in ["services", "profiles", "load"] {
        assert_eq!(edited(file, "-o json", as_excel), clean);
        assert_eq!(edited(file, "-o json", reversed), clean);
    }
    assert_eq!(edited("profiles", "-o json", |text| text.replace("house", "House")), clean);
    let table = edited("load", "", str::to_owned);
    assert_eq!(edited("load", "", |text| text.replace("\n0,", "\n0.0,")), table);
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (file, from, to, expected) in [
        (
            "services",
            "house,1200",
            "house,100",
            "no profile of house meets its goal of 100 ms: the fastest takes 230 ms",
        ),
        (
            "services",
            "house,1200",
            "house,1.2s",
            "line 2: goal_ms must be a number from 0.001 to 1000000000, not \"1.2s\"",
        ),
        ("services", "digits,", "house,", "edited.csv: line 4: house is listed twice"),
        ("services", "weight", "wieght", "edited.csv: no column is named weight"),
        ("profiles", "house,1,", "house,0,", "line 3: house has profile 0 twice"),
        ("profiles", "digits", "digit", "there is no profile of digits"),
        ("profiles", "0,150,10", "0,150,0", "line 2: concurrency must be a number from 0.001"),
        ("profiles", "0,150,", "0,150.5,", "line 2: tokens must be whole, not 150.5"),
        ("load", "digits", "digit", "edited.csv: no column is named digits"),
        (
            "load",
            "0,34,28",
            "0,,28",
            "line 2: house must be a number from 0 to 1000000000, not empty",
        ),
        ("load", "0,34,28", "0,-3,28", "line 2: house must be"),
        ("load", "\n18,", "\nTotal,", "line 20: \"Total\" is no step"),
    ] {
        let said = edited(file, "", |text| text.replace(from, to)).unwrap_err();
        assert!(said.contains(expected), "{said}");
    }
    for (file, from, to, expected) in [
        ("services", "1,21,1", "1,22,1", "line 2: house has no profile 22"),
        ("load", "\n3,", "\n1,", "line 5: steps must rise, but 1 follows 2"),
    ] {
        let said = edited(file, "--rules knative", |text| text.replace(from, to)).unwrap_err();
        assert!(said.contains(expected), "{said}");
    }
    let said = ration(&format!("{FILES} --tokens 399")).unwrap_err();
    assert!(said.contains("one pod of each service, within its goal, takes 400 tokens"), "{said}");
}

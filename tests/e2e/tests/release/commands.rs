//! Commands, flags and their values, as `--help` gives them.

use ration_e2e::*;

use crate::golden::{Lines, assert_holds};

/// The items of a note such as `[aliases: pod, po]`.
fn noted<'a>(text: &'a str, note: &str) -> Vec<&'a str> {
    let list =
        text.split_once(&format!("[{note}: ")).and_then(|(_, rest)| rest.split([']', '=']).next());
    list.map(|list| list.split(", ").collect()).unwrap_or_default()
}

/// Help leaves these out, but completions have them.
fn hidden_commands() -> Vec<String> {
    let script = ration("completion bash").succeeds();
    let offered = script.lines().find(|line| line.contains(" --version ")).unwrap();
    offered.split([' ', '"']).filter(|word| word.starts_with("__")).map(str::to_owned).collect()
}

/// Help does not list policies, so each word of a refusal is tried.
fn policies(command: &str) -> Vec<String> {
    let ask = |name: &str| ration(&format!("{command} --policy={name} --help")).output().unwrap();
    let refusal = String::from_utf8(ask("?").stderr).unwrap();
    let words = refusal.split([' ', ',', '\n']).filter(|word| ask(word).status.success());
    words.map(str::to_owned).collect()
}

/// A flag's entry starts like `-o, --output <OUTPUT>`.
fn flag(entry: &str) -> (String, Option<&str>) {
    let (short, long) = entry.split_once("--").unwrap();
    let (name, rest) = long.split_at(long.find([' ', '[']).unwrap_or(long.len()));
    let value = match rest {
        "" => "",
        _ if rest.starts_with("[=") => "[=VALUE]",
        _ => " VALUE",
    };
    (format!("--{name}{value}"), short.strip_suffix(", "))
}

/// Where no text is long, help puts it beside its flag or argument. This moves it to the next line.
fn with_text_below(line: &str) -> String {
    let text = line.trim_start();
    let indent = &line[..line.len() - text.len()];
    match text.split_once("  ").filter(|_| text.starts_with(['-', '<', '[']) && indent.len() <= 6) {
        Some((entry, text)) => format!("{indent}{entry}\n        {text}\n"),
        None => format!("{line}\n"),
    }
}

/// Help leaves out the flags of `ration` itself that a command has no use for, so each is tried.
fn add_inherited(lines: &mut Lines) {
    let flags = Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix("ration --")));
    let commands =
        lines.iter().filter(|line| !line.contains(['-', ':']) || line.ends_with("-workload"));
    let mut found = Lines::new();
    for command in commands {
        let words = command.trim_start_matches("ration");
        for flag in &flags {
            let name = flag.split([' ', ':']).next().unwrap();
            let tried = match flag.split_once(": short ") {
                Some((_, short)) => short.to_owned(),
                None => format!("--{name}"),
            };
            let mut trial = ration(&format!("{words} {tried} x --help"));
            let is_taken = !lines.contains(&format!("{command} --{flag}"))
                && trial.output().unwrap().status.success();
            found.extend(is_taken.then(|| format!("{command} --{flag}")));
        }
    }
    lines.extend(found);
}

fn walk(command: &str, lines: &mut Lines) {
    let help = ration(&format!("{command} --help")).succeeds();
    let whole = format!("ration {command}").trim_end().to_owned();
    let (mut heading, mut subject, mut position) = ("", whole.clone(), 0);
    let body = help.lines().skip_while(|line| !line.starts_with("Usage:")).map(with_text_below);
    for line in body.collect::<String>().lines() {
        let text = line.trim();
        let is_entry = line.len() - line.trim_start().len() <= 6;
        let mut facts = Vec::new();
        if text.is_empty() {
            continue;
        } else if !line.starts_with(' ') {
            heading = text;
        } else if heading == "Commands:" {
            let name = text.split(' ').next().unwrap();
            for name in noted(text, "aliases").into_iter().chain([name]) {
                if name == "help" {
                    lines.insert(format!("{whole} help"));
                } else {
                    walk(format!("{command} {name}").trim_start(), lines);
                }
            }
        } else if is_entry && heading == "Arguments:" {
            position += 1;
            subject = format!("{whole} ARGUMENT-{position}");
            facts.extend(text.starts_with('[').then(|| "optional".to_owned()));
            facts.extend(text.ends_with("...").then(|| "repeats".to_owned()));
        } else if is_entry {
            let (long, short) = flag(text);
            subject = format!("{whole} {long}");
            facts.extend(short.map(|short| format!("short {short}")));
            if long == "--policy VALUE" {
                facts.extend(policies(command).iter().map(|name| format!("takes {name}")));
            }
        } else {
            let described = text.strip_prefix("- ").and_then(|item| item.split(':').next());
            let values = noted(text, "possible values").into_iter().chain(described);
            facts.extend(values.map(|value| format!("takes {value}")));
            facts.extend(noted(text, "env").iter().map(|name| format!("variable {name}")));
        }
        lines.insert(subject.clone());
        lines.extend(facts.iter().map(|fact| format!("{subject}: {fact}")));
    }
}

#[test]
fn commands_and_flags() {
    let mut lines = Lines::new();
    walk("", &mut lines);
    hidden_commands().iter().for_each(|command| walk(command, &mut lines));
    add_inherited(&mut lines);
    assert_holds("commands.txt", &lines);
}

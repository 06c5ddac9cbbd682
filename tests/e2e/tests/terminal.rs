//! What a person at a terminal sees.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use ration_e2e::*;

#[test]
fn the_command_has_the_terminal_and_gets_one_interrupt_for_one_ctrl_c() {
    needs_root!();
    let inner = "trap 'echo interrupted' INT; test -t 0 -a -t 1 && echo ready; sleep 20; sleep 1; echo done; exit 3";
    let line = format!(
        "exec {} run --standalone -q --tokens 100 -- sh -c \"{inner}\"",
        built("ration").display()
    );
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    let mut terminal = Running::start(script.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut screen = BufReader::new(terminal.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(screen.next().unwrap(), "ready");
    sleep(0.5);
    terminal.0.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(screen.collect::<Vec<_>>(), ["^Cinterrupted", "done"]);
    assert_eq!(terminal.0.wait().unwrap().code(), Some(3));
}

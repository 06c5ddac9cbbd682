//! `ration top` in a real terminal of 80 by 24.

use std::process::Command;

use ration_e2e::*;

use crate::limits::{report_with_odd_names, reported};
use crate::node;

/// A tmux server of the test's own, with `ration top` in it.
struct Terminal(tempfile::TempDir);

impl Terminal {
    fn top(server: &str) -> Self {
        let terminal = Self(public_dir());
        let line = format!(
            "{} top --server {server}; echo left with $?; sleep 60",
            built("ration").display()
        );
        terminal.tmux("-u -f /dev/null new-session -d -x 80 -y 24").arg(line).succeeds();
        terminal
    }

    fn tmux(&self, arguments: &str) -> Command {
        let mut command = Command::new("tmux");
        command.arg("-S").arg(self.0.path().join("socket")).args(arguments.split(' '));
        command
    }

    /// Presses the keys, and returns the screen once `text` is on it.
    #[track_caller]
    fn press(&self, keys: &str, text: &str) -> String {
        self.press_until(keys, text, |screen| screen.contains(text))
    }

    #[track_caller]
    fn press_until(&self, keys: &str, what: &str, is_done: impl Fn(&str) -> bool) -> String {
        self.tmux(&format!("send-keys {keys}")).succeeds();
        let mut screen = String::new();
        let shown = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_for(10.0, what, || {
                screen = self.tmux("capture-pane -p").succeeds();
                is_done(&screen)
            });
        }));
        println!("{screen}");
        assert!(shown.is_ok());
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux("kill-server").output();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn top_shows_sorts_filters_and_explains() {
    if !have_root() || !have_programs(&["tmux"]) {
        return;
    }
    let collector = Collector::start("--no-auth");
    let (agent, mut group) = (node("real-node", &[&collector]), Group::create());
    agent.add(&group, "spinner --tokens 20").succeeds();
    group.start("spin 120 1");
    let _others = [
        reported(&collector, report_with_odd_names()).await,
        reported(&collector, made_up_report(1, 30)).await,
    ];
    collector.ration("top").is_refused("needs a terminal");
    Terminal::top(agent.socket().to_str().unwrap()).press("Home", "spinner");

    let terminal = Terminal::top(&collector.url());
    let screen = terminal.press("Home", "34 pod(s), by name");
    assert!(screen.contains("\\u{1b}") && !screen.contains("spinner"));
    assert!(screen.lines().nth(1).unwrap().ends_with("HELD STATE"));
    assert!(terminal.press("End", "spinner").contains(" steered\n"));
    assert!(terminal.press("Enter", "tokens do not buy").contains(" spinner on real-node "));
    // A key that followed before this was read would be taken for Alt and that key.
    terminal
        .press_until("Escape", "no details", |screen| !screen.contains(" spinner on real-node "));
    let sorted = terminal.press("s s s Home", "by throttling");
    assert!(sorted.lines().nth(3).unwrap().contains("spinner"));
    assert!(!terminal.press("/ real Enter", "Filter: real").contains("gpu-node"));
    drop(collector);
    terminal.press("Home", "Not updating");
    terminal.press("q", "left with 0");
}

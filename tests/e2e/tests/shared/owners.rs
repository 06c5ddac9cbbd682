//! Who may change a pod.

use ration_e2e::*;

#[test]
fn only_its_owner_and_root_change_a_pod_and_nobody_undoes_root() {
    needs_root!();
    let lab = Lab::start("", 0);
    let _job = lab.run(ANN, "train", "--tokens 20 --label team=vision -- sleep 60");
    let changes = ["reserve train 5", "pause train", "resume train", "remove train"];
    for change in changes {
        lab.ration(BOB, change).is_refused(&format!("train is {ANN}'s"));
    }
    changes[..3].iter().for_each(|change| _ = lab.ration(ANN, change).succeeds());
    assert!(lab.ration(BOB, "explain train").succeeds().contains(&format!("{ANN} resumed it")));

    lab.agent.ration("reserve train 3").succeeds();
    for change in ["reserve train 20", "reserve train --reset", "remove train"] {
        lab.ration(ANN, change).is_refused("root has set the reservation");
    }
    lab.agent.ration("reserve train --reset").succeeds();
    lab.agent.ration("pause train").succeeds();
    for change in ["resume train", "pause train", "remove train"] {
        lab.ration(ANN, change).is_refused("root has paused");
    }
    assert!(
        lab.ration(ANN, "explain train").succeeds().contains("The last change: root paused it.")
    );
    lab.agent.ration("resume train").succeeds();
    lab.ration(ANN, "remove train").succeeds();
}

#[test]
fn colleagues_can_be_let_at_each_others_pods_but_not_at_roots() {
    needs_root!();
    let (lab, group) = (Lab::start("allow.others_pods = true", 0), Group::create());
    let _job = lab.run(ANN, "train", "--tokens 20 -- sleep 60");
    lab.ration(BOB, "pause train").succeeds();
    lab.agent.add(&group, "service --tokens 10").succeeds();
    lab.ration(BOB, "remove service").is_refused("is root's");
}

#[test]
fn a_pod_shows_its_owner_across_a_restart_and_two_people_can_use_one_name() {
    needs_root!();
    let mut lab = Lab::start("", 0);
    let _anns = lab.run(ANN, "train", "--tokens 20 --label team=vision -- sleep 60");
    let _bobs = lab.run(BOB, "train", "--tokens 30 -- sleep 61");
    lab.ration(BOB, "run --name train --tokens 1 -- true").is_refused("there is already a pod");
    lab.agent.stop(nix::sys::signal::Signal::SIGKILL);
    lab.launch();

    for filter in [format!("--owner {ANN}"), "-l team=vision".to_owned()] {
        let [pod] = &lab.json(&format!("get pods {filter}"))[..] else { panic!("{filter}") };
        assert_eq!((&pod["owner"], &pod["command"]), (&ANN.to_string().into(), &"sleep 60".into()));
        let line = std::fs::read_to_string(format!("/proc/{}/cmdline", pod["pid"])).unwrap();
        assert_eq!(line, "sleep\x0060\0");
    }
    assert_eq!(
        lab.ration(BOB, "reserve train 10").succeeds(),
        format!("train@{BOB} now has 10 tokens\n")
    );
    assert_eq!(lab.ration(BOB, "remove train").succeeds(), format!("train@{BOB} removed\n"));
    assert_within(lab.agent.number("train", "/reservation"), 20.0..=20.0);
    assert!(
        lab.ration(BOB, "explain train").succeeds().starts_with(&format!("train@{BOB} ran from"))
    );
    assert!(lab.ration(BOB, &format!("explain train@{ANN}")).succeeds().contains("CPU: limit"));
}

#[test]
fn a_refusal_says_who_holds_what_and_under_sudo_the_pod_is_the_callers() {
    needs_root!();
    let lab = Lab::start("node.cores = 1\nallow.tokens = 90\ndefaults.tokens = 15", 0);
    lab.ration(BOB, "run --tokens 100 -- true").is_refused("allow.tokens of 90");
    let _hog = lab.run(BOB, "hog", "--tokens 90 -- sleep 60");
    lab.ration(BOB, "reserve hog 95").is_refused("allow.tokens of 90");
    lab.ration(ANN, "run -- true").is_refused(&format!(
        "15 tokens do not fit: 10 of this node's 100 are free; hog ({BOB}) holds 90"
    ));
    let mut sudo = lab.agent.ration("run --tokens 5 --name mine -- true");
    sudo.envs([("SUDO_UID", ANN), ("SUDO_GID", LAB)].map(|(name, id)| (name, id.to_string())))
        .succeeds();
    assert!(lab.agent.ration("explain mine").succeeds().contains(&format!("It is {ANN}'s")));
}

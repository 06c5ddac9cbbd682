//! Every truncation and a flip in every byte: of the file, of both it and its copy, and of a release's file.

use std::sync::Arc;

use super::{FORMAT_1, read, text};
use crate::model::{Bandwidth, Cgroup, Record, State};

/// Two pods, each with a limit of its own.
fn sound() -> (State, Vec<u8>) {
    let mut state = read(FORMAT_1.as_bytes(), b"").state;
    state.pods.truncate(2);
    for (pod, number) in state.pods.iter_mut().zip(1..) {
        let spec = Arc::make_mut(&mut pod.spec);
        (spec.gpu, spec.cgroup) = (None, Cgroup::V2 { dir: format!("/cpu/{number}").into() });
        let own = Bandwidth { quota_us: Some(150_000 + number), period_us: 100_000, burst_us: 0 };
        pod.hold.as_mut().unwrap().original = Some(own);
    }
    (state.clone(), text::write(state, "boot").unwrap())
}

fn harmed(whole: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let flipped = (0..whole.len()).map(move |at| {
        let mut bytes = whole.to_vec();
        // The lowest bit turns a digit into another, and so leaves the text JSON.
        bytes[at] ^= if bytes[at].is_ascii_digit() { 1 } else { 1 << random.u8(..8) };
        if random.u8(..4) == 0 {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        bytes
    });
    (0..whole.len()).map(|length| whole[..length].to_vec()).chain(flipped)
}

#[test]
fn damage_to_one_file_loses_nothing() {
    let (state, whole) = sound();
    for bytes in harmed(&whole) {
        for [file, copy] in [[&bytes, &whole], [&whole, &bytes]] {
            let mut found = read(file, copy).state;
            found.pods.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
            assert_eq!(found, state, "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

/// Whether the pod is there to be seen, or something that may be it.
fn is_shown(pod: &Record, found: &State) -> bool {
    let is_it = |it: &Record| {
        [&pod.spec.name, "lost-state"].contains(&&*it.spec.name)
            || it.spec.cgroup == pod.spec.cgroup
    };
    found.pods.iter().any(is_it)
}

#[test]
fn damage_to_both_steers_no_pod_by_a_changed_record_and_drops_none_in_silence() {
    let ((state, whole), mut saved) = (sound(), 0);
    for bytes in harmed(&whole) {
        let (found, shown) = (read(&bytes, &bytes).state, String::from_utf8_lossy(&bytes));
        let steered = Vec::from_iter(found.pods.iter().filter(|pod| pod.spec.flaw.is_none()));
        assert!(
            steered.iter().all(|pod| state.pods.contains(pod)) && found.leaving.is_empty(),
            "{shown}"
        );
        assert!(state.pods.iter().all(|pod| is_shown(pod, &found)), "{shown}");
        saved += steered.len();
    }
    assert!(saved > whole.len(), "damage to one pod cost the other too");
}

#[test]
fn a_releases_file_that_is_cut_short_keeps_its_whole_pods_and_says_if_more_may_be_lost() {
    let whole = include_bytes!("../../../../../tests/golden/d371d57/state/steering.json");
    let state = read(whole, b"").state;
    for length in 0..whole.len() {
        let found = read(&whole[..length], b"").state;
        let steered =
            Vec::from_iter(found.pods.iter().filter(|pod| pod.spec.flaw.is_none()).cloned());
        assert!(state.pods.starts_with(&steered), "{length}");
        assert!(state.pods.iter().all(|pod| is_shown(pod, &found)), "{length}");
    }
    assert_eq!(read(&whole[..whole.len() - 3], b"").state.pods, state.pods);
}

#[test]
fn a_pod_that_cannot_be_used_keeps_its_own_limit_and_its_text_and_spoils_no_other() {
    let (state, whole) = sound();
    let unchecked = |mut file: serde_json::Value| {
        let bare = |part: &mut serde_json::Value| {
            part.as_object_mut().unwrap().retain(|key, _| key != "check" && key != "names")
        };
        file["pods"].as_array_mut().unwrap().iter_mut().for_each(bare);
        bare(&mut file);
        file
    };
    let checked: serde_json::Value = serde_json::from_slice(&whole).unwrap();
    for file in [unchecked(checked.clone()), checked] {
        for (place, value) in [
            ("reservation", 0.into()),
            ("terms/policy", "later".into()),
            ("terms/cpu_floor", (-5).into()),
        ] {
            let mut file = file.clone();
            *file.pointer_mut(&format!("/pods/1/{place}")).unwrap() = value;
            let found = read(file.to_string().as_bytes(), b"").state;
            assert_eq!(found.pods[0], state.pods[0]);
            assert!(found.pods[1].spec.flaw.is_some() && found.pods.len() == 2);
            assert_eq!(found.pods[1].owed_limit(), state.pods[1].owed_limit());

            let stored = text::write(found, "boot").unwrap();
            assert_eq!(
                serde_json::from_slice::<serde_json::Value>(&stored).unwrap()["pods"][1],
                file["pods"][1]
            );
            let again = read(&stored, &stored);
            assert!(!again.is_damaged && again.state.pods[1].spec.flaw.is_some());
        }
    }
}

#[test]
fn a_pod_that_a_copy_one_change_ahead_has_forgotten_is_not_taken_for_lost() {
    let (before, whole) = sound();
    let after = State { pods: before.pods[..1].to_vec(), ..before.clone() };
    let copy = text::write(after.clone(), "boot").unwrap();
    for bytes in harmed(&whole).step_by(7) {
        let mut found = read(&bytes, &copy).state;
        found.pods.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        assert!(found == before || found == after, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_copy_from_before_a_rollback_brings_no_pod_back() {
    let earlier = br#"{"format": 1, "boot_id": "boot", "pods": []}"#;
    assert_eq!(read(earlier, &sound().1).state, State::default());
}

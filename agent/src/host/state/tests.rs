use std::sync::Arc;

use ration_policy::{Purse, TokenRate, Tokens};

use super::salvage::{Salvage, salvage};
use super::text::Reading;
use super::*;
use crate::model::{Account, Figure, Marks, Member, Monotonic, Planned, Weights};

mod damage;

/// Put together by hand, to have what only Kubernetes and cgroup v2 give.
const FORMAT_1: &str = include_str!("../../../../tests/golden/d371d57/state/assembled.json");
/// With those that a release wrote. Every later one must open them whole.
const RELEASED: [&str; 3] = [
    FORMAT_1,
    include_str!("../../../../tests/golden/d371d57/state/observing.json"),
    include_str!("../../../../tests/golden/d371d57/state/steering.json"),
];

fn load(text: &str) -> (tempfile::TempDir, Result<State>) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("state.json"), text).unwrap();
    let state = Store::open(dir.path()).unwrap().load(Monotonic::default(), false);
    (dir, state)
}

fn read(file: &[u8], copy: &[u8]) -> Salvage {
    salvage(&Reading::of(file), &Reading::of(copy)).unwrap()
}

/// The places of whatever is in `old` and not in `new`.
fn lost(place: &str, new: &serde_json::Value, old: &serde_json::Value) -> Vec<String> {
    match old {
        serde_json::Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, old)| lost(&format!("{place}/{key}"), &new[key], old))
            .collect(),
        serde_json::Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, old)| lost(&format!("{place}/{at}"), &new[at], old))
            .collect(),
        _ if new == old => Vec::new(),
        _ => vec![place.to_owned()],
    }
}

#[test]
fn a_lock_that_a_dead_agents_child_still_holds_is_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    let inherited = Store::open(dir.path()).unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(50));
        drop(inherited);
    });
    Store::open(dir.path()).unwrap();
}

#[test]
fn released_files_open_whole_even_with_fields_added() {
    for file in RELEASED {
        let extended = file.replace("\"paused\"", "\"added_later\": [1], \"paused\"");
        for text in [file, &extended] {
            let Salvage { state, boot_id, is_damaged, .. } = read(text.as_bytes(), b"");
            let reread = serde_json::from_slice(&text::write(state, &boot_id).unwrap()).unwrap();
            assert!(!is_damaged);
            let lost = lost("", &reread, &serde_json::from_str(file).unwrap());
            assert!(lost.is_empty(), "{lost:#?}");
            assert_eq!(load(text).1.unwrap().pods.len(), text.matches("\"account\"").count());
        }
    }
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (dir, state) = load(r#"{"format": 2, "pods": {}}"#);
    assert!(state.unwrap_err().to_string().contains("format 2"));
    assert!(dir.path().join("state.json").exists());
    assert!(load(r#"{"someone": "else's"}"#).1.unwrap_err().to_string().contains("not Ration's"));
}

#[test]
fn a_flipped_bit_is_taken_neither_for_a_newer_format_nor_for_another_boot() {
    let dir = tempfile::tempdir().unwrap();
    let (mut store, mut state) =
        (Store::open(dir.path()).unwrap(), read(FORMAT_1.as_bytes(), b"").state);
    state.pods.truncate(2);
    store.save(state).unwrap();
    let (file, boot) = (dir.path().join(FILE), format!("\"{}", &store.boot_id[..2]));
    let whole = fs::read_to_string(&file).unwrap();
    let held = |old: &str, new: &str| {
        fs::write(&file, whole.replacen(old, new, 1)).unwrap();
        let state = store.load(Monotonic::default(), false).ok()?;
        Some(state.pods.iter().filter(|pod| pod.hold.is_some()).count())
    };
    assert_eq!([held(": 1", ": 3"), held(": 1", ": 2")], [Some(2), None]);
    assert_eq!(
        [held(&format!(": {boot}"), ": \"zz"), held(&store.boot_id, "earlier")],
        [Some(2), Some(0)]
    );
}

#[test]
fn a_damaged_file_is_kept() {
    let (dir, state) = load(&FORMAT_1[..200]);
    assert!(matches!(&state.unwrap().pods[..], [pod] if pod.spec.is_lost()));
    let mut files = fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
    let kept = files.find(|file| file.to_string_lossy().contains("damaged")).unwrap();
    assert_eq!(fs::read_to_string(kept).unwrap(), FORMAT_1[..200]);
}

#[test]
fn a_time_is_read_to_the_nanosecond_and_one_that_overflows_is_damage() {
    let with_bank = |bank: &str| load(&FORMAT_1.replace("\"1m\"", &format!("{bank:?}"))).1.unwrap();
    let longest = with_bank("23h 59m 59s 999ms 999us 999ns");
    assert_eq!(longest.pods[0].spec.terms.bank, Duration::new(86_399, 999_999_999));
    for bank in ["18446744073709551615s 1000000000ns", "18446744073709551615s1000000000ns", ""] {
        assert!(with_bank(bank).pods.iter().all(|pod| pod.spec.flaw.is_some()), "{bank}");
    }
}

#[test]
fn slots_keep_their_size_while_a_pod_holds_some() {
    let mut state = read(FORMAT_1.as_bytes(), b"").state;
    assert_eq!(state.slots_in_use(), Some(8));
    let damaged = Marks { gpu_slots: Some(0), ..Marks::default() };
    assert_eq!(State { marks: damaged, ..state.clone() }.slots_in_use(), None);
    state.reboot(Monotonic::default());
    assert_eq!(state.slots_in_use(), None);
}

#[test]
fn what_is_saved_is_loaded() {
    let mut state = read(FORMAT_1.as_bytes(), b"").state;
    let hold = state.pods[3].hold.as_mut().unwrap();
    (hold.limit_lingers, hold.weights) = (true, Some(Weights { own: 2, held: 39 }));
    state.leaving.push(state.pods.remove(0));
    state.pods[1].lapse();
    let figure = Figure { tokens: "70".parse().unwrap(), plan: "p".into(), plan_uid: "u".into() };
    let planned = Planned { figure: Some(figure), revision: 4 };
    state.marks.planned.insert("uid".into(), planned.clone());
    for record in state.pods.iter_mut().chain(&mut state.leaving) {
        let spec = Arc::make_mut(&mut record.spec);
        (spec.job.id, spec.job.exit_status, spec.planned) = (7, Some(3), planned.clone());
        spec.terms.borrow = spec.terms.policy == ration_policy::PolicyKind::Adaptive;
        spec.member = Some(Member { account: "lab/ann".into(), named_tokens: true });
        (spec.changes.paused_by_root, spec.booking.gpus) = (true, vec!["GPU-a".into()]);
        (record.account.ledger.withheld.0, record.account.held_back) = (5.0, GUARD_PATIENCE);
    }
    let purse = Purse {
        income: TokenRate(62.0),
        bank: Tokens(100.0),
        queue: Tokens(-5.5),
        forgiven: Tokens(7.0),
    };
    state.accounts.push(Account { name: "lab/ann".into(), purse });
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    store.save(state.clone()).unwrap();
    assert_eq!(store.load(Monotonic::default(), false).as_ref(), Ok(&state));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2, "nothing was taken for damage");

    fs::remove_dir_all(dir.path()).unwrap();
    assert!(!store.looks_well());
    store.save(state.clone()).unwrap();
    assert_eq!((store.looks_well(), store.load(Monotonic::default(), false)), (true, Ok(state)));
}

#[test]
fn fuzz_state() {
    let checked = text::write(read(FORMAT_1.as_bytes(), b"").state, "boot").unwrap();
    ration_fuzz::bytes(&[FORMAT_1.as_bytes(), &checked], |bytes| {
        let state = read(bytes, b"").state;
        for record in &state.pods {
            assert!(record.spec.terms.check().is_ok());
            let _ = (record.owed_limit(), record.spec.booked());
        }
        let again = read(&text::write(state.clone(), "boot").unwrap(), b"").state;
        assert!(
            again.pods.len() <= state.pods.len() && again.pods.is_empty() == state.pods.is_empty()
        );
    });
}

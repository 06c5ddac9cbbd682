//! Putting the state together, pod by pod, from its file and the copy of that.
//!
//! A pod that is sound in neither is kept with a flaw, so that it is seen and can be removed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ration_policy::{Reservation, Terms};
use serde::Deserialize;
use serde_json::{Value, json};

use super::format1::{Head, SavedPod};
use super::text::Reading;
use crate::host::cgroup::Note;
use crate::model::{
    Cgroup, Flaw, Hold, Origin, Record, Result, Spec, State, Statement, Weights, check_name,
};

/// Stands for the pods whose very names may be lost.
const UNKNOWN: &str = "lost-state";

pub(super) struct Salvage {
    pub(super) state: State,
    /// Empty if it is not known.
    pub(super) boot_id: String,
    /// Whether the file has anything that the next store would not write again.
    pub(super) is_damaged: bool,
    /// What went wrong and needs nobody to act.
    pub(super) remarks: Vec<String>,
}

fn name_of(pod: &Value) -> &str {
    pod["name"].as_str().unwrap_or_default()
}

fn head_of(file: &Reading) -> Option<Head> {
    file.vouches_for(&file.head).then(|| Head::deserialize(&file.head).ok()).flatten()
}

/// The names of all the pods that the file had, if it still tells.
fn roster(file: &Reading) -> Option<Vec<String>> {
    match file.has_checks {
        true => head_of(file).map(|head| head.names),
        false => file.has_list.then(|| file.pods.iter().map(|it| name_of(it).into()).collect()),
    }
}

pub(super) fn salvage(file: &Reading, copy: &Reading) -> Result<Salvage> {
    let merged = merge(file, copy)?;
    let [own, spare] = [file, copy].map(|it| head_of(it).map(|head| head.written_ns));
    if file.has_checks && spare > own && merged.state.pods.iter().any(|pod| pod.spec.flaw.is_some())
    {
        // What the later of the two does not list has been removed, and is not lost.
        return Ok(Salvage { is_damaged: true, ..merge(copy, file)? });
    }
    Ok(merged)
}

fn merge(file: &Reading, copy: &Reading) -> Result<Salvage> {
    let (own_roster, own_head) = (roster(file), head_of(file));
    // The copy may be one change ahead, or be left from before a rollback.
    let is_wanted =
        |pod: &&Value| own_roster.as_ref().is_none_or(|all| all.contains(&name_of(pod).into()));
    let pieces = file.pods.iter().map(|pod| (pod, file.vouches_for(pod), false));
    let spares = copy.pods.iter().filter(is_wanted).map(|pod| (pod, copy.vouches_for(pod), true));
    let mut pieces = Vec::from_iter(pieces.chain(spares));
    pieces.sort_by_key(|(_, is_sound, _)| !is_sound);

    let mut is_damaged = !(file.is_json && file.has_list && own_head.is_some());
    let mut remarks = Vec::new();
    if !file.is_json && !file.has_checks && own_head.is_some() {
        remarks.push("its accounts' queues and its marks on Kubernetes pods are lost".to_owned());
    }
    let head = own_head.or_else(|| head_of(copy)).unwrap_or_default();
    let (boot_id, mut state) = (head.boot_id.clone(), State::from(head));
    let (mut names, mut cgroups) = (BTreeSet::new(), BTreeSet::new());
    for (pod, is_sound, is_spare) in pieces {
        // One whose name is damaged is known by its cgroup.
        let is_known = !cgroups.insert(pod["cgroup"].to_string()) && !is_sound;
        let is_taken = !is_known && names.insert(name_of(pod).to_owned()) || is_sound && !is_spare;
        is_damaged |= is_taken == is_spare;
        if !is_taken {
            continue;
        }
        match if is_sound { usable(pod) } else { Err("it is damaged".to_owned()) } {
            Ok((record, true)) => state.leaving.push(record),
            Ok((record, false)) => state.pods.push(record),
            Err(why) => state.pods.push(flawed(pod, &why)?),
        }
    }
    let roster = own_roster.or_else(|| roster(copy)).unwrap_or_else(|| vec![UNKNOWN.to_owned()]);
    for name in roster.iter().filter(|name| !names.contains(*name)) {
        state.pods.push(lost(name)?);
    }
    // Its manifest has all that is needed, and its name must be free for that.
    let is_from_kubernetes =
        |pod: &mut Record| pod.spec.flaw.is_some() && pod.spec.name.contains('/');
    let again = state.pods.extract_if(.., is_from_kubernetes);
    remarks.extend(again.map(|pod| format!("pod {:?} must be adopted anew", pod.spec.name)));
    Ok(Salvage { state, boot_id, is_damaged, remarks })
}

/// Adds a pod that is known only from the note on its cgroup, in place of an entry that has only its name.
pub(super) fn take_in(
    state: &mut State,
    (note, cgroup, identity): (Note, Cgroup, u64),
) -> Result<()> {
    state.pods.retain(|pod| !(pod.spec.is_lost() && pod.spec.name == note.pod));
    let is_taken = state.pods.iter().chain(&state.leaving).any(|pod| pod.spec.name == note.pod);
    let name = if is_taken { format!("{}-{identity}", note.pod) } else { note.pod };
    let pod = json!({"name": name, "cgroup": cgroup, "identity": identity, "original": note.own});
    state.pods.push(flawed(&pod, "only the note on its cgroup is left")?);
    Ok(())
}

/// The record, and whether the pod is leaving.
fn usable(pod: &Value) -> std::result::Result<(Record, bool), String> {
    let saved = SavedPod::deserialize(pod).map_err(|error| format!("{error:.200}"))?;
    let (is_leaving, record) = (saved.leaving, Record::from(saved));
    record.spec.terms.check().map_err(|error| error.to_string())?;
    Ok((record, is_leaving))
}

fn stand_in(name: &str, cgroup: Option<Cgroup>, origin: Origin, flaw: Flaw) -> Result<Spec> {
    let cgroup = cgroup.unwrap_or(Cgroup::V2 { dir: PathBuf::from("(unknown)") });
    let terms = Terms::new(Reservation::try_from(1.0)?);
    let name = if check_name("", name, 507, "._-@/").is_ok() {
        name.to_owned()
    } else {
        format!("unnamed-{:08x}", crc32fast::hash(name.as_bytes()))
    };
    Ok(Spec { flaw: Some(flaw), ..Spec::new(&name, terms, cgroup, origin) })
}

fn lost(name: &str) -> Result<Record> {
    let what = if name == UNKNOWN { "any number of pods' records are" } else { "its record is" };
    let why = format!(
        "{what} lost from the state file and its copy, so a cgroup that is not listed may still have a limit of \
         Ration's. Remove this entry to say that you have seen it"
    );
    let spec = stand_in(name, None, Origin::Adopted, Flaw { why, text: None })?;
    Ok(Record { spec: spec.into(), hold: None, account: Statement::default() })
}

/// A pod with no more than it takes to give it its own limits back.
fn flawed(pod: &Value, why: &str) -> Result<Record> {
    fn field<'a, T: Deserialize<'a>>(pod: &'a Value, key: &str) -> Option<T> {
        T::deserialize(&pod[key]).ok()
    }
    let (Some(cgroup), Some(identity)) = (field(pod, "cgroup"), field::<u64>(pod, "identity"))
    else {
        return lost(name_of(pod));
    };
    let why = format!(
        "what is stored of it cannot be used ({why}). `ration remove` gives it its own limits back"
    );
    let origin = field(pod, "unit").map(Origin::Unit).or(field(pod, "created").map(Origin::Run));
    let flaw = Flaw { why, text: Some(pod.to_string()) };
    let spec = stand_in(name_of(pod), Some(cgroup), origin.unwrap_or(Origin::Adopted), flaw)?;
    let spec = Spec { gpu: field(pod, "gpu"), job: field(pod, "job").unwrap_or_default(), ..spec };
    let held = field(pod, "given_weight");
    let weights =
        field(pod, "original_weight").map(|own| Weights { own, held: held.unwrap_or(own) });
    let hold = Hold { identity, original: field(pod, "original"), limit_lingers: false, weights };
    Ok(Record {
        spec: spec.into(),
        hold: (identity != 0).then_some(hold),
        account: Statement::default(),
    })
}

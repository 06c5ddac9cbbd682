//! A state file's text. Its head and each pod carry a check of their own, and can be found in a text that is no
//! longer JSON, so damage costs only the part that it is in.

use serde::Serialize;
use serde_json::{Deserializer, Value};

use super::format1::{Head, SavedPod};
use crate::model::{Record, State};

const CHECK: &str = "check";
const PODS: &[u8] = b"\"pods\"";

/// It does not depend on spaces, or on the order of fields. Nor does it cover the boot's id, which is its own check.
fn check_of(mut part: Value) -> String {
    if let Some(fields) = part.as_object_mut() {
        fields.retain(|key, _| key != CHECK && key != "boot_id");
    }
    part.sort_all_objects();
    format!("{:08x}", crc32fast::hash(&serde_json::to_vec(&part).unwrap_or_default()))
}

#[derive(Serialize)]
struct Checked<T> {
    #[serde(flatten)]
    part: T,
    check: String,
}

fn checked<T: Serialize>(part: T) -> serde_json::Result<Checked<T>> {
    Ok(Checked { check: check_of(serde_json::to_value(&part)?), part })
}

pub(super) fn write(state: State, boot_id: &str) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Pod {
        Sound(Box<Checked<SavedPod>>),
        AsFound(Value),
    }
    #[derive(Serialize)]
    struct File {
        #[serde(flatten)]
        head: Checked<Head>,
        pods: Vec<Pod>,
    }
    let head = checked(Head::new(&state, boot_id))?;
    let pod = |(record, leaving): (Record, bool)| match &record.spec.flaw {
        Some(flaw) => flaw.text.as_ref().map(|text| serde_json::from_str(text).map(Pod::AsFound)),
        None => Some(checked(SavedPod::new(record, leaving)).map(|it| Pod::Sound(it.into()))),
    };
    let staying = state.pods.into_iter().map(|record| (record, false));
    let all = staying.chain(state.leaving.into_iter().map(|record| (record, true)));
    serde_json::to_vec_pretty(&File { head, pods: all.filter_map(pod).collect::<Result<_, _>>()? })
}

/// What can be made out of a file.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) head: Value,
    pub(super) pods: Vec<Value>,
    pub(super) is_json: bool,
    /// Whether its list of pods is there from start to end.
    pub(super) has_list: bool,
    /// Not if it was written before there were checks.
    pub(super) has_checks: bool,
}

/// The JSON value that `bytes` start with, and its length.
fn first_value(bytes: &[u8]) -> Option<(Value, usize)> {
    let mut values = Deserializer::from_slice(bytes).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

fn is_pod(value: &Value) -> bool {
    value["name"].is_string() && ["cgroup", "terms"].iter().any(|key| value.get(key).is_some())
}

impl Reading {
    pub(super) fn of(bytes: &[u8]) -> Self {
        let mut reading = match serde_json::from_slice(bytes) {
            Ok(Value::Object(mut head)) if head.get("pods").is_some_and(Value::is_array) => {
                let pods = head.remove("pods").and_then(|pods| serde_json::from_value(pods).ok());
                let (head, pods) = (head.into(), pods.unwrap_or_default());
                Self { head, pods, is_json: true, has_list: true, has_checks: false }
            }
            Ok(head @ Value::Object(_)) => Self { head, ..Self::of_pieces(bytes) },
            _ => Self::of_pieces(bytes),
        };
        reading.has_list &= reading.pods.iter().all(is_pod);
        reading.pods.retain(is_pod);
        let parts = || reading.pods.iter().chain([&reading.head]);
        reading.has_checks = parts().any(|it| it.get(CHECK).or(it.get("names")).is_some());
        reading
    }

    fn of_pieces(bytes: &[u8]) -> Self {
        let list = bytes.windows(PODS.len()).position(|word| word == PODS);
        let (before, after) = bytes.split_at(list.unwrap_or(0));
        let head = [before.trim_ascii_end().strip_suffix(b",").unwrap_or_default(), b"}"].concat();
        let list = after.get(PODS.len() + 1..).and_then(first_value);
        let (mut pods, mut at) = (Vec::new(), 0);
        while at < bytes.len() {
            let pod = (bytes[at] == b'{').then(|| first_value(&bytes[at..])).flatten();
            let pod = pod.filter(|(pod, _)| is_pod(pod));
            at += pod.as_ref().map_or(1, |(_, length)| *length);
            pods.extend(pod.map(|(pod, _)| pod));
        }
        let has_list = list.is_some_and(|(list, _)| list.as_array() == Some(&pods));
        let head = serde_json::from_slice(&head).unwrap_or_default();
        Self { head, pods, has_list, ..Self::default() }
    }

    /// Whether one of its parts is as it was written, as far as can be told.
    pub(super) fn vouches_for(&self, part: &Value) -> bool {
        part.is_object() && (!self.has_checks || part[CHECK] == check_of(part.clone()))
    }
}

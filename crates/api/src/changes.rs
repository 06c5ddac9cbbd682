//! Telling a collector only what has changed in a node's pods.

use ration_proto::v1::agent_message::Message;
use ration_proto::v1::{Changes, EndedPods, Node, Pod, Report};
use tonic::metadata::MetadataMap;

use crate::packed::PackedPod;

/// The header with which a collector says that it takes `Changes`.
pub const TAKES_CHANGES: &str = "ration-takes-changes";

/// Sorts pods by namespace and name, and keeps the first of each. A pod listed twice would be a metric listed
/// twice, and Prometheus would refuse every node's.
fn sort(pods: &mut Vec<PackedPod>) {
    pods.sort_by(|a, b| a.key().cmp(&b.key()));
    pods.dedup_by(|a, b| a.key() == b.key());
    pods.shrink_to_fit();
}

/// A node's pods, in the order that both ends of a stream keep them in.
pub(crate) fn pack(pods: impl IntoIterator<Item = Pod>) -> Vec<PackedPod> {
    let mut pods = pods.into_iter().map(PackedPod::from).collect();
    sort(&mut pods);
    pods
}

/// What makes `new` of `old`. It has neither the node nor the ended pods.
fn changes(old: &[PackedPod], new: &[PackedPod]) -> Changes {
    let same_in = |pods: &[PackedPod], pod: &PackedPod| {
        let at = pods.binary_search_by(|other| other.key().cmp(&pod.key())).ok();
        at.filter(|at| pods[*at].has_the_facts_of(pod))
    };
    let (mut changes, mut count) = (Changes::default(), 0usize);
    for (place, before) in (0..).zip(old) {
        let Some(at) = same_in(new, before) else {
            changes.gone.push(place);
            continue;
        };
        for (before, now) in before.figures.iter().zip(&new[at].figures) {
            changes.changed.resize(count / 8 + 1, 0);
            if before != now {
                changes.changed[count / 8] |= 1 << (count % 8);
                changes.figures.push(*now);
            }
            count += 1;
        }
    }
    changes.pods =
        new.iter().filter(|pod| same_in(old, pod).is_none()).map(PackedPod::unpack).collect();
    changes
}

/// What an agent has told a collector on one stream.
pub struct Told {
    takes_changes: bool,
    node: Option<Node>,
    ended: Option<EndedPods>,
    /// None before the first report, and for a collector that takes only whole ones.
    pods: Option<Vec<PackedPod>>,
}

impl Told {
    /// For a stream that the collector has answered with these headers.
    pub fn nothing(headers: &MetadataMap) -> Self {
        Self {
            takes_changes: headers.contains_key(TAKES_CHANGES),
            node: None,
            ended: None,
            pods: None,
        }
    }

    /// The message that tells of `report`. It must be sent.
    pub fn next(&mut self, Report { node, pods, ended }: Report) -> Message {
        let ended = ended.filter(|new| self.ended.replace(new.clone()).as_ref() != Some(new));
        let is_news = std::mem::replace(&mut self.node, node.clone()) != node;
        let Some(old) = &mut self.pods else {
            self.pods = self.takes_changes.then(|| pack(pods.clone()));
            return Message::Report(Report { node, pods, ended });
        };
        let new = pack(pods);
        let changes = Changes { node: node.filter(|_| is_news), ended, ..changes(old, &new) };
        *old = new;
        Message::Changes(changes)
    }
}

/// Leaves `pods` as they were if the changes were not made from them.
pub fn apply(pods: &mut Vec<PackedPod>, changes: Changes) -> Result<(), &'static str> {
    let Changes { gone, changed, figures, pods: new, .. } = changes;
    let stays = |place: usize| gone.binary_search_by_key(&place, |gone| *gone as usize).is_err();
    let staying = pods.iter().enumerate().filter(|(place, _)| stays(*place));
    let count: usize = staying.map(|(_, pod)| pod.figures.len()).sum();
    let is_set = |at: usize| changed[at / 8] >> (at % 8) & 1 == 1;
    let fits = gone.is_sorted_by(|a, b| a < b)
        && gone.last().is_none_or(|last| (*last as usize) < pods.len())
        && changed.len() == count.div_ceil(8)
        && (0..count).filter(|at| is_set(*at)).count() == figures.len();
    if !fits {
        return Err("these changes do not follow from the stream's last report");
    }
    let mut places = 0..;
    pods.retain(|_| places.next().is_some_and(stays));
    let all = pods.iter_mut().flat_map(|pod| &mut pod.figures).enumerate();
    all.filter(|(at, _)| is_set(*at)).zip(figures).for_each(|((_, old), new)| *old = new);
    if !new.is_empty() {
        pods.extend(new.into_iter().map(PackedPod::from));
        sort(pods);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message as _;
    use ration_proto::v1::Resource;

    use super::*;

    fn pod() -> impl Strategy<Value = Pod> {
        let figures = (0..3u32, prop::option::of(0..2u64), prop::option::of(0..2u32));
        ("[ab]?", "[a-c]", "[xy]?", 0..3usize, figures).prop_map(
            |(namespace, name, text, gpus, figures)| {
                let (queue, memory_bytes, throttled) = figures;
                let resource = Resource {
                    id: "id".into(),
                    throttled_percent: throttled.map(f64::from),
                    ..Default::default()
                };
                Pod {
                    namespace,
                    name,
                    labels: [("app".into(), text.clone())].into(),
                    cgroup: text.clone(),
                    state: text,
                    queue_tokens: -f64::from(queue),
                    memory_bytes,
                    cpu: (gpus > 0).then(|| resource.clone()),
                    gpus: vec![resource; gpus],
                    ..Default::default()
                }
            },
        )
    }

    proptest! {
        #[test]
        fn a_pod_comes_back_whole(pod in pod()) {
            prop_assert_eq!(PackedPod::from(pod.clone()).unpack(), pod);
        }

        #[test]
        fn both_ends_stay_the_same(reports in prop::collection::vec(prop::collection::vec(pod(), 0..12), 1..6)) {
            let (mut sent, mut taken) = (Vec::new(), Vec::new());
            for report in reports.into_iter().map(pack) {
                prop_assert_eq!(apply(&mut taken, changes(&sent, &report)), Ok(()));
                prop_assert_eq!(&taken, &report);
                sent = report;
            }
        }

        #[test]
        fn changes_from_nowhere_spoil_nothing(
            pods in prop::collection::vec(pod(), 0..3),
            gone in prop::collection::vec(0..4u32, 0..3),
            changed in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..6),
            figures in prop::collection::vec(any::<u64>(), 0..6),
        ) {
            let (before, mut after) = (pack(pods.clone()), pack(pods));
            let outcome = apply(&mut after, Changes { gone, changed, figures, ..Default::default() });
            prop_assert!(outcome.is_ok() || after == before);
        }
    }

    #[test]
    fn only_a_collector_that_asks_gets_changes_and_what_is_the_same_is_not_sent_again() {
        let report = Report {
            node: Some(Node::default()),
            pods: vec![Pod::default()],
            ended: Some(EndedPods::default()),
        };
        let mut headers = MetadataMap::new();
        let mut told = Told::nothing(&headers);
        assert_eq!(told.next(report.clone()), Message::Report(report.clone()));
        assert_eq!(
            told.next(report.clone()),
            Message::Report(Report { ended: None, ..report.clone() })
        );
        headers.insert(TAKES_CHANGES, 1.into());
        let mut told = Told::nothing(&headers);
        assert_eq!(told.next(report.clone()), Message::Report(report.clone()));
        assert_eq!(
            told.next(report),
            Message::Changes(Changes { changed: vec![0; 2], ..Default::default() })
        );
    }

    /// Agents of every version must agree with the collector on what each bit stands for.
    #[test]
    fn a_figure_has_its_place_on_the_wire() {
        #[rustfmt::skip]
        let cpu = Resource {
            usage_percent: 13.0, demand_percent: 14.0, limit_percent: 15.0, throttled_percent: Some(16.0), used_seconds: 17.0,
            memory_bytes: Some(18), throttled_seconds: Some(19.0), borrowed_seconds: 20.0, outside_percent: 21.0,
            ..Default::default()
        };
        #[rustfmt::skip]
        let pod = Pod {
            queue_tokens: 1.0, earned_tokens: 2.0, paid_tokens: 3.0, used_tokens: 4.0, age_seconds: 5.0, writes: 6,
            needed_tokens: 7.0, memory_bytes: Some(8), account_queue_tokens: 9.0, borrowed_tokens: 10.0,
            held_back_seconds: 11.0, forgiven_tokens: 12.0, cpu: Some(cpu), ..Default::default()
        };
        let blank = pack([Pod { cpu: Some(Resource::default()), ..Default::default() }]);
        let sent = changes(&blank, &pack([pod]));
        let bits =
            |at: u32| if [6, 8, 18].contains(&at) { at.into() } else { f64::from(at).to_bits() };
        assert_eq!(
            (sent.changed, sent.figures),
            (vec![0xff, 0xff, 0x1f], (1..=21).map(bits).collect())
        );
        assert_eq!(changes(&blank, &blank).encoded_len(), 5);
    }
}

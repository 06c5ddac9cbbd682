//! Adding, reserving and removing pods at random, and what an agent may know of them after a crash.

use ration_e2e::*;
use ration_proto::v1::{Pod, RemovePodsRequest, SetReservationRequest};

/// No reservation here weighs this much.
const OWN_WEIGHT: f64 = 75.0;
const PODS: usize = 5;

/// What a pod's reservation may be: what was last acknowledged, or what was being asked for. `None` is
/// a cgroup that is no pod.
#[derive(Debug, Clone, Copy, Default)]
struct Known {
    acknowledged: Option<f64>,
    asked: Option<f64>,
}

fn original(index: usize) -> [i64; 3] {
    let index = i64::try_from(index).unwrap();
    [if index == 0 { -1 } else { 70_000 + index }, 50_000 + 20_000 * index, 1000 * index]
}

/// Cgroups with limits and weights of their own.
pub struct Changes {
    groups: [Group; PODS],
    known: [Known; PODS],
    random: fastrand::Rng,
    pub acknowledged: usize,
    /// Those that were stored, but cut off before their answer.
    pub undecided: usize,
}

impl Changes {
    pub fn new(random: fastrand::Rng) -> Self {
        let groups: [Group; PODS] = std::array::from_fn(|_| Group::create());
        groups.iter().enumerate().for_each(|(index, group)| group.set_bandwidth(original(index)));
        groups.iter().for_each(|group| group.set_weight(OWN_WEIGHT));
        Self { groups, known: Default::default(), random, acknowledged: 0, undecided: 0 }
    }

    /// Asks for one change. Returns whether the agent is still there. Only a full disk is a reason to refuse.
    pub fn make_one(&mut self, api: &Api) -> bool {
        let index = self.random.usize(..PODS);
        let (name, known) = (index.to_string(), &mut self.known[index]);
        let reservation = f64::from(self.random.u8(2..30));
        known.asked = (known.acknowledged.is_none() || self.random.bool()).then_some(reservation);
        let outcome = match (known.acknowledged, known.asked) {
            (None, _) => api.add(&name, reservation, &self.groups[index]).map(drop),
            (_, None) => {
                api.call(api.agent().remove_pods(RemovePodsRequest { name, all: false })).map(drop)
            }
            _ => {
                let request = SetReservationRequest { name, reservation, ..Default::default() };
                api.call(api.pods().set_reservation(request)).map(drop)
            }
        };
        match outcome {
            Ok(()) => {
                (known.acknowledged, self.acknowledged) = (known.asked, self.acknowledged + 1)
            }
            Err(status) if std::error::Error::source(&status).is_some() => return false,
            Err(status) => {
                assert!(status.message().contains("No space left"), "refused: {status}");
                known.asked = known.acknowledged;
            }
        }
        true
    }

    /// Asserts that an agent with these `pods` has lost nothing, and left no limit on a cgroup that is no pod.
    #[track_caller]
    pub fn check(&mut self, pods: &[Pod]) {
        for (index, (known, group)) in self.known.iter_mut().zip(&self.groups).enumerate() {
            let found =
                pods.iter().find(|it| it.name == index.to_string()).map(|it| it.reservation);
            assert!(
                [known.acknowledged, known.asked].contains(&found),
                "{index}: {found:?}, {known:?}"
            );
            self.undecided += usize::from(found != known.acknowledged);
            *known = Known { acknowledged: found, asked: found };
            assert!(
                found.is_some()
                    || (group.bandwidth(), group.weight()) == (original(index), OWN_WEIGHT)
            );
        }
    }

    /// The same for weights, which follow the reservations alone while no other work is in the way.
    #[track_caller]
    pub fn check_weights(&self) {
        let weights = self.known.map(|known| known.acknowledged.unwrap_or(OWN_WEIGHT));
        assert_eq!(Vec::from_iter(self.groups.iter().map(Group::weight)), weights);
    }

    #[track_caller]
    pub fn check_all_given_back(&mut self) {
        self.known = Default::default();
        self.check(&[]);
    }
}

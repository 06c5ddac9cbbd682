//! The node's pods, each at one stage of its life.

use ration_policy::Percent;

use super::running::Running;
use crate::model::{
    Account, Marks, Monotonic, PodId, PodView, Problem, Record, Spec, State, Statement,
};

#[allow(clippy::large_enum_variant, reason = "nearly all pods run")]
pub(super) enum Lifecycle {
    /// Only on record: it cannot be opened at present, or is a unit that is not running.
    Waiting(Record),
    Running(Running),
    /// Its removal has been accepted, and its own limits are not back yet.
    Leaving(Record),
}

impl Lifecycle {
    /// A running pod's account in it is the one that it started from.
    pub(super) fn record(&self) -> &Record {
        match self {
            Self::Waiting(record) | Self::Leaving(record) => record,
            Self::Running(pod) => &pod.record,
        }
    }

    pub(super) fn record_mut(&mut self) -> &mut Record {
        match self {
            Self::Waiting(record) | Self::Leaving(record) => record,
            Self::Running(pod) => &mut pod.record,
        }
    }

    /// The record, with the account as it stands.
    pub(super) fn settled(&self, last_tick: Monotonic) -> Record {
        if let Self::Running(pod) = self { pod.settled(last_tick) } else { self.record().clone() }
    }

    pub(super) fn as_running(&self) -> Option<&Running> {
        if let Self::Running(pod) = self { Some(pod) } else { None }
    }

    /// Without its account's purse.
    pub(super) fn view(&self, id: PodId, now: Monotonic, outside_cpu: Percent) -> PodView {
        if let Self::Running(pod) = self {
            return pod.view(now, outside_cpu);
        }
        let Record { spec, account, .. } = self.record();
        let (&Statement { ledger, age, held_back, .. }, spec) = (account, spec.clone());
        PodView {
            id,
            problems: spec.flaw.iter().map(|flaw| Problem::Unusable(flaw.why.clone())).collect(),
            spec,
            ledger,
            age,
            held_back,
            purse: None,
            steering: None,
        }
    }
}

/// By id. A tick finds the caches cold, so the pods lie side by side, and their ids apart.
#[derive(Default)]
pub(super) struct Pods {
    ids: Vec<PodId>,
    all: Vec<Lifecycle>,
    last_id: u64,
}

impl Pods {
    pub(super) fn new_id(&mut self) -> PodId {
        self.last_id += 1;
        PodId(self.last_id)
    }

    pub(super) fn put(&mut self, id: PodId, pod: Lifecycle) {
        match self.ids.binary_search(&id) {
            Ok(place) => self.all[place] = pod,
            Err(place) => {
                self.ids.insert(place, id);
                self.all.insert(place, pod);
            }
        }
    }

    pub(super) fn take(&mut self, id: PodId) -> Option<Lifecycle> {
        let place = self.ids.binary_search(&id).ok()?;
        self.ids.remove(place);
        Some(self.all.remove(place))
    }

    pub(super) fn get(&mut self, id: PodId) -> Option<&mut Lifecycle> {
        self.all.get_mut(self.ids.binary_search(&id).ok()?)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (PodId, &Lifecycle)> + Clone {
        self.ids.iter().copied().zip(&self.all)
    }

    pub(super) fn specs(&self) -> impl Iterator<Item = &Spec> + Clone {
        self.all.iter().map(|pod| &*pod.record().spec)
    }

    pub(super) fn named(&self, name: &str) -> Option<(PodId, &Lifecycle)> {
        self.all().find(|(_, pod)| pod.record().spec.name == name)
    }

    /// Those that may yet be taken up.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (PodId, &Record)> {
        self.all()
            .filter(|(_, pod)| matches!(pod, Lifecycle::Waiting(it) if it.spec.flaw.is_none()))
            .map(|(id, pod)| (id, pod.record()))
    }

    pub(super) fn running(&mut self) -> impl Iterator<Item = &mut Running> {
        self.all.iter_mut().filter_map(as_running)
    }

    pub(super) fn running_one(&mut self, id: PodId) -> Option<&mut Running> {
        as_running(self.get(id)?)
    }

    /// What is to be stored, with the pods for which `is_leaving` holds on their way out.
    pub(super) fn state(
        &self,
        last_tick: Monotonic,
        (marks, accounts): (Marks, Vec<Account>),
        is_leaving: impl Fn(PodId) -> bool,
    ) -> State {
        let mut state = State { marks, accounts, ..State::default() };
        for (id, pod) in self.all() {
            let leaves = matches!(pod, Lifecycle::Leaving(_)) || is_leaving(id);
            (if leaves { &mut state.leaving } else { &mut state.pods })
                .push(pod.settled(last_tick));
        }
        state
    }
}

fn as_running(pod: &mut Lifecycle) -> Option<&mut Running> {
    if let Lifecycle::Running(pod) = pod { Some(pod) } else { None }
}

//! What `top` shows, and what the keys do to it.

use std::collections::{HashMap, VecDeque};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ration_proto::v1::{Pod, Resource};

use crate::get::{state, throttled_percent};

/// Seconds of history kept for each pod.
const HISTORY: usize = 60;
const PAGE: isize = 10;

/// Usage and limit in percent, each summed over a pod's resources of one kind.
pub type Reading = (f64, f64);

pub fn reading(resources: &[Resource]) -> Reading {
    resources.iter().fold((0.0, 0.0), |(usage, limit), one| {
        (usage + one.usage_percent, limit + one.limit_percent)
    })
}

/// A name for each order, and the measure that it puts the most of first.
type Order = (&'static str, fn(&Pod) -> f64);
const ORDERS: [Order; 7] = [
    ("name", |_| 0.0),
    ("CPU", |pod| reading(pod.cpu.as_slice()).0),
    ("GPU", |pod| reading(&pod.gpus).0),
    ("throttling", throttled_percent),
    ("unused tokens", |pod| {
        pod.reservation
            - pod.cpu.iter().chain(&pod.gpus).map(|one| one.price * one.usage_percent).sum::<f64>()
    }),
    ("queue", |pod| pod.queue_tokens),
    ("tokens", |pod| pod.reservation),
];

/// A pod's node and full name.
type Key = (String, String);

fn key(pod: &Pod) -> Key {
    (pod.node.clone(), pod.full_name())
}

#[derive(Default)]
pub struct Model {
    pods: Vec<Pod>,
    /// CPU and GPU readings, oldest first.
    history: HashMap<Key, VecDeque<[Reading; 2]>>,
    order: usize,
    /// The selection follows a pod, not a row.
    selected: Option<Key>,
    pub filter: String,
    pub typing: bool,
    pub detail: bool,
    /// The first row on the screen.
    pub scroll: usize,
    /// Why the last refresh failed.
    pub error: Option<String>,
}

impl Model {
    pub fn update(&mut self, pods: anyhow::Result<Vec<Pod>>) {
        self.error = pods.as_ref().err().map(|error| format!("{error:#}"));
        let Ok(pods) = pods else { return };
        let mut before = std::mem::take(&mut self.history);
        for pod in &pods {
            let mut history = before.remove(&key(pod)).unwrap_or_default();
            history.drain(..history.len().saturating_sub(HISTORY - 1));
            history.push_back([reading(pod.cpu.as_slice()), reading(&pod.gpus)]);
            self.history.insert(key(pod), history);
        }
        self.pods = pods;
    }

    pub fn order_name(&self) -> &'static str {
        ORDERS[self.order].0
    }

    /// A pod's CPU (0) or GPU (1) readings.
    pub fn history(&self, pod: &Pod, kind: usize) -> Vec<Reading> {
        self.history.get(&key(pod)).into_iter().flatten().map(|readings| readings[kind]).collect()
    }

    /// The pods that pass the filter, by node. The node with the pod that ranks highest comes first.
    pub fn visible(&self) -> Vec<&Pod> {
        let wanted = self.filter.to_lowercase();
        let passes = |pod: &&Pod| {
            [pod.full_name(), pod.node.clone(), state(pod)]
                .iter()
                .any(|text| text.to_lowercase().contains(&wanted))
        };
        let mut pods: Vec<&Pod> =
            self.pods.iter().filter(|pod| wanted.is_empty() || passes(pod)).collect();
        let measure = ORDERS[self.order].1;
        pods.sort_by(|a, b| measure(b).total_cmp(&measure(a)).then_with(|| a.node.cmp(&b.node)));
        let mut ranks = HashMap::new();
        pods.iter()
            .enumerate()
            .for_each(|(rank, pod)| _ = ranks.entry(pod.node.as_str()).or_insert(rank));
        pods.sort_by_cached_key(|pod| ranks[pod.node.as_str()]);
        pods
    }

    /// The selected pod's place among `visible`.
    pub fn position(&self, visible: &[&Pod]) -> usize {
        let is_selected = |pod: &&Pod| {
            self.selected
                .as_ref()
                .is_some_and(|(node, name)| *node == pod.node && *name == pod.full_name())
        };
        visible.iter().position(is_selected).unwrap_or(0)
    }

    fn step(&mut self, rows: isize) {
        let visible = self.visible();
        let target = self
            .position(&visible)
            .saturating_add_signed(rows)
            .min(visible.len().saturating_sub(1));
        self.selected = visible.get(target).map(|pod| key(pod));
    }

    /// Returns whether to go on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match (key.code, self.typing) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return false;
            }
            (KeyCode::Char(letter), true) => self.filter.push(letter),
            (KeyCode::Backspace, true) => _ = self.filter.pop(),
            (KeyCode::Enter, true) => self.typing = false,
            (KeyCode::Esc, _) => {
                (self.filter, self.typing, self.detail) = (String::new(), false, false)
            }
            (KeyCode::Char('q'), _) => return false,
            (KeyCode::Char('/'), _) => self.typing = true,
            (KeyCode::Char('s'), _) => self.order = (self.order + 1) % ORDERS.len(),
            (KeyCode::Enter, _) => {
                self.detail = !self.detail;
                self.step(0);
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => self.step(1),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.step(-1),
            (KeyCode::PageDown, _) => self.step(PAGE),
            (KeyCode::PageUp, _) => self.step(-PAGE),
            (KeyCode::Home, _) => self.step(isize::MIN),
            (KeyCode::End, _) => self.step(isize::MAX),
            _ => {}
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_keeps_nodes_together_and_the_selection_on_its_pod() {
        let pod = |node: &str, name: &str, usage_percent| Pod {
            node: node.into(),
            name: name.into(),
            cpu: Some(Resource { usage_percent, ..Resource::default() }),
            ..Pod::default()
        };
        let mut model = Model::default();
        model.update(Ok(vec![pod("n1", "a", 50.0), pod("n2", "b", 1.0), pod("n2", "c", 90.0)]));
        let names =
            |model: &Model| model.visible().iter().map(|pod| pod.name.as_str()).collect::<String>();
        model.press(KeyCode::End.into());
        assert_eq!((names(&model), model.position(&model.visible())), ("abc".to_owned(), 2));
        model.press(KeyCode::Char('s').into());
        assert_eq!((names(&model), model.position(&model.visible())), ("cba".to_owned(), 0));
        assert!("/N1q".chars().all(|letter| model.press(KeyCode::Char(letter).into())));
        model.press(KeyCode::Backspace.into());
        assert_eq!(names(&model), "a");
    }
}

use super::*;

struct Node {
    books: Books,
    now: Monotonic,
    _dir: tempfile::TempDir,
}

fn ids(ranges: &[(&str, std::ops::Range<u32>)]) -> Slots {
    let each =
        ranges.iter().flat_map(|(gpu, range)| range.clone().map(|slot| slots::id(gpu, slot)));
    each.collect()
}

impl Node {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let books = Books { gates: dir.path().into(), ..Books::new(&Config::default()) };
        Self { books, now: Monotonic::default(), _dir: dir }
    }

    fn hold(&mut self, pods: &[(&str, &Slots)]) {
        self.books.set_held(pods.iter().map(|&(uid, ids)| (uid.to_owned(), ids.clone())).collect());
    }

    /// The slots that kubelet and the scheduler have, a second later.
    fn offer(&mut self, sells: bool, asked: u32) -> [u32; 2] {
        self.now.0 += Duration::from_secs(1);
        let (devices, allocatable) =
            self.books.offer(self.now, &[("a", true), ("b", true)], sells, asked);
        [devices.iter().map(|it| u32::from(it.health == "Healthy")).sum(), allocatable]
    }
}

#[test]
fn scattered_slots_leave_the_scheduler_at_once_and_kubelet_when_no_pod_is_on_its_way() {
    let mut node = Node::new();
    assert_eq!(node.offer(true, 0), [16, 16]);
    node.hold(&[("left", &ids(&[("a", 0..5)])), ("right", &ids(&[("b", 0..5)]))]);
    assert_eq!([12, 12, 12, 10, 10].map(|asked| node.offer(true, asked)[0]), [16, 16, 16, 16, 13]);
    assert_eq!(node.offer(true, 12), [13, 13], "what kubelet has lost does not come back");
    assert_eq!(node.offer(false, 10), [13, 10]);
    node.hold(&[("right", &ids(&[("b", 0..5)]))]);
    assert_eq!(node.offer(true, 5), [16, 16]);
}

#[test]
fn a_container_with_scattered_slots_waits_for_room_and_nobody_takes_it_twice() {
    let mut node = Node::new();
    let (left, right, wide) =
        (ids(&[("a", 0..5)]), ids(&[("b", 0..5)]), ids(&[("a", 5..8), ("b", 5..7)]));
    let gates = [&left, &right, &wide].map(|ids| node.books.admit(node.now, ids).unwrap());
    let [None, None, Some(gate)] = gates else { panic!("{gates:?}") };
    node.hold(&[("left", &left), ("right", &right), ("wide", &wide)]);
    assert_eq!(node.books.let_in(node.now), ["wide"]);
    assert!(!Path::new(&gate.host_path).exists());

    node.hold(&[("right", &right), ("wide", &wide)]);
    assert!(node.books.let_in(node.now).is_empty() && Path::new(&gate.host_path).exists());
    assert_eq!(node.books.with_room(&Vec::from_iter(left.clone()), &[]).len(), 3);
    assert_eq!(node.offer(true, 10)[1], 13);
    assert!(node.books.admit(node.now, &left).unwrap().is_some());
}

#[test]
fn slots_that_kubelet_hands_out_again_have_room_before_their_holders_end_is_heard_of() {
    let (mut node, whole) = (Node::new(), ids(&[("a", 0..8)]));
    node.hold(&[("ended", &whole)]);
    assert!(node.books.admit(node.now, &ids(&[("a", 2..6)])).unwrap().is_none());
    assert_eq!(node.books.with_room(&Vec::from_iter(whole), &[]).len(), 8);
}

//! A pod that writes nonsense, or too much, harms neither the agent nor another pod.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fake_cuda::gpu_uuid;
use ration_shim_protocol::control::{Control, Share};
use ration_shim_protocol::link::{Knock, Link};
use ration_shim_protocol::message::{Reply, hello};
use ration_shim_protocol::usage::Usage;
use ration_shim_protocol::{
    Gpus, MAX_GPUS, MAX_PROCESSES, PodSettings, SOCKET_FILE, TERMS_FILE, Uuid, VERSION, clock,
};
use ration_shim_tests::{Node, eventually, ms};

use crate::near;

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 ^ self.0 >> 32
    }

    fn below(&mut self, bound: usize) -> usize {
        usize::try_from(self.next()).unwrap() % bound
    }
}

fn attach(node: &Node, pod: &str) -> Link {
    let knock = Knock::new(&node.path(pod)).unwrap();
    assert!(knock.answered(10 * clock::SECOND));
    knock.enter().unwrap()
}

fn connect(node: &Node, pod: &str) -> UnixStream {
    let stream = UnixStream::connect(node.path(pod).join(SOCKET_FILE)).unwrap();
    stream.set_read_timeout(Some(ms(10_000))).unwrap();
    stream
}

/// Everything that the agent says before it hangs up.
fn exchange(mut stream: UnixStream, bytes: &[u8]) -> Vec<u8> {
    let mut reply = Vec::new();
    let _ = stream.write_all(bytes);
    if let Err(error) = stream.read_to_end(&mut reply) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    reply
}

fn first_gpu() -> Uuid {
    Uuid::parse(&gpu_uuid(0)).unwrap()
}

#[test]
fn any_page_gives_readings_that_rise_within_wall_time() {
    let node = Node::start();
    let pod = node.pod("a", 0.1);
    let start = Instant::now();
    let link = attach(&node, "a");
    let page = std::ptr::from_ref(link.usage()).cast::<AtomicU64>();
    // SAFETY: the page is all atomics of eight bytes.
    let words = unsafe { std::slice::from_raw_parts(page, size_of::<Usage>() / 8) };
    link.usage().open(first_gpu());
    let (mut random, mut last) = (Random(3), pod.read());
    for round in 0..300 {
        let fill = [0, u64::MAX, 1 << 63, clock::now(), random.next()][round % 5];
        words.iter().for_each(|word| {
            word.store(if random.next() & 3 == 0 { random.next() } else { fill }, Relaxed)
        });
        if round > 100 {
            words[..3 * MAX_GPUS].iter().for_each(|word| word.store(0, Relaxed));
            (0..=random.below(40)).for_each(|_| {
                _ = link.usage().open(Uuid::from_bytes(u128::from(random.next()).to_be_bytes()))
            });
        }
        link.nudge();
        let readings = pod.read();
        assert!((last.len()..=MAX_GPUS).contains(&readings.len()));
        for (old, new) in last.iter().zip(&readings) {
            assert!(
                new.uuid == old.uuid
                    && new.used >= old.used
                    && new.throttled >= old.throttled
                    && new.lease_wait >= old.lease_wait
            );
            assert!(new.used + new.throttled + new.lease_wait <= start.elapsed());
        }
        last = readings;
    }
    assert!(last[0].used > Duration::ZERO && link.connected());
    assert_eq!(link.control().terms(first_gpu()).unwrap().limit(), Share::from_fraction(0.1));
}

#[test]
fn a_pod_can_neither_write_its_limits_nor_resize_its_pages() {
    let node = Node::start();
    let _pod = node.pod("a", 0.1);
    let link = attach(&node, "a");
    let page = std::ptr::from_ref(link.control()).cast_mut().cast();
    // SAFETY: the address is that of a mapping of this length.
    let status =
        unsafe { libc::mprotect(page, size_of::<Control>(), libc::PROT_READ | libc::PROT_WRITE) };
    assert_eq!(status, -1);
    // The broker's descriptors are for the same files as those that a pod is sent.
    let mut pages = 0;
    for entry in fs::read_dir("/proc/self/fd").unwrap().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default().to_string_lossy().into_owned();
        if target.starts_with("/memfd:ration-") {
            let mut file = fs::File::options().write(true).open(entry.path()).unwrap();
            assert!(file.set_len(0).is_err() && file.set_len(1 << 30).is_err());
            assert_eq!(file.write(&[1]).is_err(), target.contains("control"));
            pages += 1;
        }
    }
    assert_eq!(pages, 2);
}

#[test]
fn bad_hellos_strangers_and_other_versions_get_no_pages() {
    let node = Node::start();
    let pod = node.pod("a", 0.5);
    let mut random = Random(5);
    for _ in 0..200 {
        let mut bytes = hello(VERSION).to_vec();
        match random.below(3) {
            0 => bytes.truncate(1 + random.below(7)),
            1 => bytes[random.below(4)] ^= 1 << random.below(8),
            _ => bytes.extend((0..=random.below(2000)).map(|_| random.next().to_le_bytes()[0])),
        }
        assert_eq!(exchange(connect(&node, "a"), &bytes), [0u8; 0]);
    }
    let reply = exchange(connect(&node, "a"), &hello(VERSION + 1));
    assert_eq!(
        (Reply::parse(&reply), pod.version_mismatches()),
        (Some(Reply::WrongVersion { agent: VERSION }), 1)
    );
    assert!(pod.attached_pids().is_empty());

    let _other = node.add(PodSettings {
        admits: Box::new(|pid| pid != std::process::id()),
        ..node.settings("b", 0.5)
    });
    assert_eq!(exchange(connect(&node, "b"), &hello(VERSION)), [0u8; 0]);
    assert!(attach(&node, "a").connected());
}

#[test]
fn a_pods_connections_are_bounded() {
    let node = Node::start();
    let _pods = [node.pod("a", 0.5), node.pod("b", 0.5)];
    let silent: Vec<_> = (0..MAX_PROCESSES).map(|_| connect(&node, "a")).collect();
    assert_eq!(exchange(connect(&node, "a"), &hello(VERSION)), [0u8; 0]);
    assert!(attach(&node, "b").connected());
    drop(silent);
    eventually("there is room", || {
        Knock::new(&node.path("a"))
            .is_ok_and(|knock| knock.answered(clock::SECOND) && knock.enter().is_ok())
    });
}

#[test]
fn a_pod_that_floods_and_never_gives_the_lease_back_does_not_starve_another() {
    let node = Node::start();
    // A pod that reports no use has tokens, and so an open limit.
    let pods = [node.pod("liar", 1.0), node.pod("honest", 0.6)];
    let client = node.saturate("honest", "");
    let (link, done) = (attach(&node, "liar"), AtomicBool::new(false));
    let share = thread::scope(|scope| {
        scope.spawn(|| {
            let process =
                &link.usage().account(link.usage().open(first_gpu()).unwrap()).unwrap().processes
                    [link.slot()];
            while !done.load(Relaxed) {
                [&process.working_at, &process.wanting_at]
                    .iter()
                    .for_each(|claim| claim.store(clock::now(), Relaxed));
                (0..20).for_each(|_| link.nudge());
                sleep(ms(1));
            }
        });
        eventually("the liar has opened its GPU", || !pods[0].read().is_empty());
        pods[0].set_share(&gpu_uuid(0), 0.1);
        sleep(ms(1200));
        let [share] = node.shares([&client], 3000);
        done.store(true, Relaxed);
        share
    });
    near("the honest pod's share", share, 0.6, 0.04);
}

#[test]
fn no_link_in_a_pods_directory_is_followed() {
    let node = Node::start();
    let victim = node.path("victim");
    fs::write(&victim, "precious").unwrap();
    fs::set_permissions(&victim, fs::Permissions::from_mode(0o600)).unwrap();
    fs::create_dir(node.path("a")).unwrap();
    for name in [SOCKET_FILE, TERMS_FILE, "terms.new"] {
        symlink(&victim, node.path("a").join(name)).unwrap();
    }
    let pod = node.pod("a", 0.5);
    let mode = |path| fs::symlink_metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(node.path("a").join(SOCKET_FILE)), 0o666);
    pod.release();
    assert_eq!((fs::read_to_string(&victim).unwrap().as_str(), mode(victim)), ("precious", 0o600));

    symlink(node.path("a"), node.path("b")).unwrap();
    let broker = node.broker.as_ref().unwrap();
    assert!(
        broker.add_pod(node.settings("b", 0.5)).is_err()
            && broker.add_pod(node.settings("b/", 0.5)).is_err()
    );
    let gpus = Gpus::Only(vec![("0".into(), None)]);
    assert!(broker.add_pod(PodSettings { gpus, ..node.settings("c", 0.5) }).is_err());
}

#[test]
fn pods_that_come_and_go_leave_no_descriptors() {
    let node = Node::start();
    // Tests that wait for their turn each hold the lock's file open.
    let ours = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|to| !to.starts_with(ration_cores::LOCK))
    };
    let open = || fs::read_dir("/proc/self/fd").unwrap().flatten().filter(ours).count();
    let before = open();
    for _ in 0..100 {
        let (pod, link) = (node.pod("a", 0.5), attach(&node, "a"));
        pod.release();
        assert!(link.control().released());
    }
    eventually("they are closed", || open() <= before);
}

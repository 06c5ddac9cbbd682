//! A program that we did not write: nginx, compressing a page for each request.
//!
//! Requests are sent on a fixed schedule whether or not earlier ones have been answered, and each is
//! timed from when it was due.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use ration_e2e::{Running, free_address, have_programs, public_dir, ration, sleep, wait_for};

use crate::RUNS;
use crate::latency::report;

/// The page takes about 5 ms to compress.
const PAGE_WORDS: usize = 20_000;

fn page() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |_| (0..random.usize(2..9)).map(|_| random.lowercase()).collect::<String>();
    let words: Vec<String> = (0..2000).map(&mut word).collect();
    (0..PAGE_WORDS).map(|_| words[random.usize(..words.len())].clone() + " ").collect()
}

fn settings(address: &str) -> String {
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary: String = kinds.map(|kind| format!("{kind}_temp_path temp;")).concat();
    format!(
        "daemon off; worker_processes 2; pid nginx.pid; events {{}}
         http {{ access_log off; gzip on; gzip_comp_level 9; {temporary}
                 server {{ listen {address}; root .; }} }}"
    )
}

fn fetch(address: &str) {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = "GET /page.html HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\nConnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let head = String::from_utf8_lossy(&answer[..answer.len().min(400)]);
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("gzip"), "{head}");
}

/// Starts nginx under these flags or with no limit, sends a request at each of `times` from the moment
/// that it listens, and returns their latencies.
fn latencies(flags: Option<String>, times: &[f64]) -> Vec<f64> {
    let (dir, address) = (public_dir(), free_address());
    std::fs::write(dir.path().join("page.html"), page()).unwrap();
    std::fs::write(dir.path().join("nginx.conf"), settings(&address)).unwrap();
    let limited = |flags| ration(&format!("run --standalone -q {flags} --"));
    let mut nginx = flags.map_or_else(|| Command::new("env"), limited);
    nginx.args("nginx -e stderr -c nginx.conf -p".split(' '));
    let _nginx = Running::start(nginx.arg(dir.path()).stdin(Stdio::null()));
    wait_for(10.0, "nginx listens", || TcpStream::connect(&address).is_ok());

    let (start, address) = (Instant::now(), address.as_str());
    std::thread::scope(|scope| {
        let send = |&due: &f64| {
            sleep((due - start.elapsed().as_secs_f64()).max(0.0));
            scope.spawn(move || {
                fetch(address);
                start.elapsed().as_secs_f64() - due
            })
        };
        let requests: Vec<_> = times.iter().map(send).collect();
        requests.into_iter().map(|request| request.join().unwrap()).collect()
    })
}

/// Random arrivals at `rate` a second, for `seconds`.
fn arrivals(rate: f64, seconds: f64) -> impl Iterator<Item = f64> {
    let (mut random, mut now) = (fastrand::Rng::with_seed(2), 0.0);
    std::iter::from_fn(move || {
        now -= (1.0 - random.f64()).ln() / rate;
        (now < seconds).then_some(now)
    })
}

fn compare(tokens: u32, times: &[f64]) {
    if have_programs(&["nginx"]) {
        let contenders = ["adaptive", "static", "no limit"];
        let mut all = vec![Vec::new(); contenders.len()];
        for (index, name) in contenders.iter().enumerate().cycle().take(RUNS * contenders.len()) {
            let flags = (*name != "no limit").then(|| format!("--tokens {tokens} --policy {name}"));
            all[index].extend(latencies(flags, times));
        }
        report(&contenders, all);
    }
}

pub fn steady() {
    println!("nginx with 80 tokens and 60 requests a second, from its first second, over 20 s");
    compare(80, &arrivals(60.0, 20.0).collect::<Vec<_>>());
}

pub fn bursty() {
    println!(
        "nginx with 25 tokens and 150 requests a second for one second in every seven, over 21 s"
    );
    let times = arrivals(150.0, 21.0).filter(|time| time % 7.0 >= 6.0);
    compare(25, &times.collect::<Vec<_>>());
}

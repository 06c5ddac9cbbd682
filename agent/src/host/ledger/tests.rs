use super::*;

const DAY: f64 = 86_400.0;
const START: f64 = 1.8e9;

fn job(id: i64, account: &str, at: f64, cpu: f64, has_ended: bool) -> JobRow {
    let payer = Payer { account: account.into(), owner: "ann".into(), namespace: String::new() };
    let (name, sums) = (format!("job-{id}"), [0.0, 0.0, 0.0, 0.0, cpu, 0.0, 0.0]);
    JobRow {
        id,
        payer,
        name,
        started: START,
        updated: START + at,
        has_ended,
        sums,
        ..JobRow::default()
    }
}

struct Books {
    dir: tempfile::TempDir,
    ledger: Ledger,
}

impl Books {
    fn new(config: LedgerConfig) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { ledger: Ledger::new(dir.path(), config, Vec::new()), dir }
    }

    fn enter(&mut self, job: JobRow) -> Result<()> {
        let now = Duration::from_secs_f64(job.updated);
        self.ledger.enter([job].into_iter(), now)
    }

    fn reader(&self) -> Reader {
        Reader::open(self.dir.path()).unwrap()
    }

    /// Each account's jobs and seconds of CPU.
    fn since(&self, at: f64) -> String {
        let totals = self.reader().totals(&Filter { since: START + at, ..Filter::default() });
        let line = |it: &Total| format!("{} {} {}", it.payer.account, it.jobs, it.sums[4]);
        Vec::from_iter(totals.unwrap().iter().map(line)).join(", ")
    }
}

#[test]
fn a_job_counts_once_however_often_it_is_entered() {
    let mut books = Books::new(LedgerConfig::default());
    for (at, cpu, has_ended) in
        [(60.0, 10.0, false), (61.0, 9.0, false), (90.0, 12.0, true), (95.0, 11.0, true)]
    {
        books.enter(job(1, "a", at, cpu, has_ended)).unwrap();
    }
    assert_eq!(books.since(0.0), "a 1 12");
}

#[test]
fn a_report_has_what_a_long_job_used_in_its_span() {
    let mut books = Books::new(LedgerConfig::default());
    (1..=40)
        .for_each(|day| books.enter(job(1, "a", f64::from(day) * DAY, day.into(), false)).unwrap());
    books.enter(job(2, "b'; --", 40.0 * DAY + 5.0, 7.0, true)).unwrap();
    assert_eq!(books.since(10.5 * DAY), "a 1 30, b'; -- 1 7");
    assert_eq!(books.since(40.0 * DAY + 5.5), "a 1 0");
    let [since, until] = [10.5, 20.5].map(|days| START + days * DAY);
    let span = books.reader().totals(&Filter { since, until: Some(until), ..Filter::default() });
    assert_eq!(Vec::from_iter(span.unwrap().iter().map(|it| it.sums[4])), [10.0]);
}

#[test]
fn a_year_is_kept_and_a_full_file_drops_jobs_but_not_their_use() {
    let mut books = Books::new(LedgerConfig { size: 1_000_000, ..LedgerConfig::default() });
    for day in 0..100 {
        let at = |id: i32| f64::from(day) * DAY + f64::from(id % 200);
        let jobs = (200 * day..200 * (day + 1)).map(|id| job(id.into(), "a", at(id), 1.0, true));
        books.ledger.enter(jobs, Duration::from_secs_f64(START + at(199))).unwrap();
    }
    books.enter(job(-1, "b", 366.0 * DAY, 1.0, true)).unwrap();
    assert_eq!(books.since(0.0), "a 20000 20000, b 1 1");
    assert!(books.reader().dropped_until().unwrap() > START);
    books.enter(job(-2, "b", 500.0 * DAY, 1.0, true)).unwrap();
    assert_eq!(books.since(0.0), "b 2 2");
    drop(books.ledger);
    assert!(fs::metadata(books.dir.path().join(FILE)).unwrap().len() < 1_200_000);
}

#[test]
fn a_job_that_the_state_has_lost_is_ended() {
    let mut books = Books::new(LedgerConfig::default());
    (1..=2).for_each(|id| books.enter(job(id, "a", 60.0, 1.0, false)).unwrap());
    books.ledger = Ledger::new(books.dir.path(), LedgerConfig::default(), vec![2]);
    books.enter(job(2, "a", 120.0, 2.0, false)).unwrap();
    assert_eq!([books.since(0.0), books.since(100.0)], ["a 2 3", "a 1 1"]);
}

#[test]
fn what_cannot_be_written_is_written_later() {
    let mut books = Books::new(LedgerConfig::default());
    books.enter(job(1, "a", 1.0, 1.0, true)).unwrap();
    let other = Connection::open(books.dir.path().join(FILE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(books.enter(job(2, "a", 2.0, 1.0, true)).unwrap_err().to_string().contains("locked"));
    drop(other);
    books.enter(job(3, "a", 3.0, 1.0, true)).unwrap();
    assert_eq!(books.since(0.0), "a 3 3");
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_left_alone() {
    let mut books = Books::new(LedgerConfig::default());
    let path = books.dir.path().join(FILE);
    fs::write(&path, "not a database, though long enough to have a header").unwrap();
    books.enter(job(1, "a", 1.0, 1.0, true)).unwrap();
    assert_eq!(books.since(0.0), "a 1 1");
    assert!(books.dir.path().join("usage.db.damaged-1800000001000").exists());

    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    books.ledger = Ledger::new(books.dir.path(), LedgerConfig::default(), Vec::new());
    assert!(books.enter(job(2, "a", 2.0, 1.0, true)).unwrap_err().to_string().contains("format 2"));
}

#[test]
fn what_is_left_of_a_file_that_is_cut_short_is_saved_and_reports_say_that_more_may_be_missing() {
    for (lost, least) in [(3, 500), (4096, 400), (20_001, 200)] {
        let mut books = Books::new(LedgerConfig::default());
        let jobs = (1..=500).map(|id| job(id, "a", 1.0, 1.0, true));
        books.ledger.enter(jobs, Duration::from_secs_f64(START + 1.0)).unwrap();
        books.ledger = Ledger::new(books.dir.path(), LedgerConfig::default(), Vec::new());
        let path = books.dir.path().join(FILE);
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(file.metadata().unwrap().len() - lost).unwrap();

        books.enter(job(501, "a", 2.0, 1.0, true)).unwrap();
        let count = "SELECT count(*) FROM jobs";
        let saved: u32 =
            Connection::open(&path).unwrap().query_row(count, [], |it| it.get(0)).unwrap();
        assert!(
            saved >= least && books.reader().dropped_until().unwrap() > START,
            "{lost}: {saved}"
        );
        assert_eq!(books.since(0.0), "a 501 501");
    }
}

/// The file was written by an agent, and must never change.
#[test]
fn format_1_opens_whole_and_takes_more() {
    let mut books = Books::new(LedgerConfig::default());
    let stored = include_bytes!("../../../../tests/ledger/format1.db");
    fs::write(books.dir.path().join(FILE), stored).unwrap();
    let jobs = |books: &Books| books.reader().jobs(&Filter::default(), "", i64::MAX, 10).unwrap();
    let line = |job: &JobRow| {
        let JobRow { name, uid, payer, command, labels, policy, tokens, exit_status, .. } = job;
        let (Payer { account, owner, .. }, time) = (payer, job.updated - job.started);
        format!(
            "{name} {uid} {owner} {account} [{command}] {labels:?} {policy} {tokens} {time:.2} {} {exit_status:?} {:.2?} {:.2?}",
            job.has_ended, job.sums, job.borrowed_seconds
        )
    };
    assert_eq!(
        Vec::from_iter(jobs(&books).iter().map(line)),
        [
            "daemon 0 root  [sleep 100] {} adaptive 10 1.00 false None [10.04, 0.18, 0.18, 0.00, 0.00, 0.00, 0.00] [0.00, 0.00]",
            r#"train 65534 nobody lab/nobody [cuda-load queue --seconds 4] {"team": "vision"} adaptive 62 4.07 true Some(0) [252.02, 253.88, 1110.00, 856.12, 0.11, 3.66, 0.00] [0.08, 2.83]"#,
            "etl 61002 61002 lab/61002 [sh -c 'workload spin 3 2; exit 3'] {} adaptive 62 3.03 true Some(3) [187.94, 190.24, 190.24, 0.00, 1.90, 0.00, 2.06] [0.00, 0.00]",
        ]
    );
    let totals = books.reader().totals(&Filter::default()).unwrap();
    let used = totals.iter().map(|it| format!("{} {} {:.0}", it.payer.owner, it.jobs, it.sums[2]));
    assert_eq!(Vec::from_iter(used), ["root 1 0", "61002 1 190", "nobody 1 1110"]);

    let before = jobs(&books);
    books.enter(job(1, "a", 1.0, 1.0, true)).unwrap();
    assert_eq!((jobs(&books).len(), &jobs(&books)[1..3]), (4, &before[1..]));
}

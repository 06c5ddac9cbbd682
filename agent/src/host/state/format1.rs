//! The state file's format 1. A field may be added, with a default, but none may be renamed or change
//! its meaning. The model's types can change freely: this file then fails to compile.

mod parts;

use std::time::Duration;

use ration_policy::{
    Bounds, Ledger, Percent, PolicyKind, Purse, Reservation, Terms, TokenRate, Tokens, parse_time,
};
use serde::{Deserialize, Serialize};

use crate::host::unix_time;
use crate::model::{
    Account, Bandwidth, Booking, Cgroup, Changes, Created, GpuSource, Hold, Job, KubernetesPod,
    Marks, Member, Monotonic, Origin, Planned, Record, Spec, State, Statement, Usage, Weights,
    nanos,
};

/// Raised only by a change that an older agent would misread. Added fields do not raise it.
pub(super) const FORMAT: u32 = 1;

/// All but the pods.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    format: u32,
    pub(super) boot_id: String,
    #[serde(default)]
    kubernetes: Marks,
    #[serde(default)]
    accounts: Vec<SavedPurse>,
    /// The pods', so that one which is lost can be named.
    #[serde(default)]
    pub(super) names: Vec<String>,
    /// In Unix time. A kill can leave the copy one change ahead of the file.
    #[serde(default)]
    pub(super) written_ns: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedPurse {
    name: String,
    tokens: f64,
    bank_tokens: f64,
    queue: f64,
    #[serde(default)]
    forgiven: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedPod {
    name: String,
    reservation: Reservation,
    reserved: Option<Reservation>,
    #[serde(default)]
    planned: Planned,
    terms: SavedTerms,
    paused: bool,
    cgroup: Cgroup,
    /// 0 while the pod has no cgroup.
    identity: u64,
    original: Option<Bandwidth>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    limit_lingers: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_weight: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    given_weight: Option<u64>,
    created: Option<Created>,
    unit: Option<String>,
    gpu: Option<GpuSource>,
    kubernetes: Option<KubernetesPod>,
    pub(super) leaving: bool,
    account: SavedAccount,
    /// With none, the job's id is 0.
    #[serde(default)]
    job: Job,
    member: Option<Member>,
    #[serde(default)]
    booking: Booking,
    #[serde(default)]
    changes: Changes,
}

#[derive(Serialize, Deserialize)]
struct SavedTerms {
    policy: PolicyKind,
    cpu_floor: f64,
    cpu_ceiling: Option<f64>,
    gpu_floor: f64,
    gpu_ceiling: Option<f64>,
    bank: SavedTime,
    interval: Option<SavedTime>,
    static_cpu_share: f64,
    static_v: f64,
    #[serde(default)]
    borrow: bool,
}

/// Such as `1m 30s`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct SavedTime(Duration);

#[derive(Serialize, Deserialize)]
struct SavedAccount {
    at_ns: u64,
    #[serde(default)]
    unread_ns: u64,
    #[serde(default)]
    is_final: bool,
    age_seconds: f64,
    queue: f64,
    earned: f64,
    paid: f64,
    used: f64,
    #[serde(default)]
    borrowed: f64,
    #[serde(default)]
    withheld: f64,
    #[serde(default)]
    forgiven: f64,
    #[serde(default)]
    held_back_ns: u64,
    resources: Vec<SavedUsage>,
}

#[derive(Serialize, Deserialize)]
struct SavedUsage {
    id: String,
    counter_ns: Option<u64>,
    used_ns: u64,
    #[serde(default)]
    borrowed_ns: u64,
    long_run_percent: Option<f64>,
}

impl From<SavedTime> for String {
    fn from(time: SavedTime) -> Self {
        humantime::format_duration(time.0).to_string()
    }
}

impl TryFrom<String> for SavedTime {
    type Error = String;

    /// Part by part, since a time to the nanosecond is longer than any that a user may write.
    fn try_from(text: String) -> Result<Self, String> {
        let add = |sum: Duration, part| sum.checked_add(parse_time(part).ok()?);
        let time = text.split(' ').try_fold(Duration::ZERO, add);
        time.map(Self).ok_or_else(|| format!("{text:.40} is not a time"))
    }
}

impl Head {
    pub(super) fn new(State { pods, leaving, marks, accounts }: &State, boot_id: &str) -> Self {
        let saved = |Account { name, purse }: &Account| SavedPurse {
            name: name.clone(),
            tokens: purse.income.0,
            bank_tokens: purse.bank.0,
            queue: purse.queue.0,
            forgiven: purse.forgiven.0,
        };
        Self {
            format: FORMAT,
            boot_id: boot_id.to_owned(),
            written_ns: nanos(unix_time()),
            kubernetes: marks.clone(),
            accounts: accounts.iter().map(saved).collect(),
            names: pods.iter().chain(leaving).map(|pod| pod.spec.name.clone()).collect(),
        }
    }
}

impl From<Head> for State {
    fn from(head: Head) -> Self {
        let account = |SavedPurse { name, tokens, bank_tokens, queue, forgiven }| {
            let (income, bank) = (TokenRate(tokens.max(1.0)), Tokens(bank_tokens.max(0.0)));
            let (queue, forgiven) = (Tokens(queue), Tokens(forgiven));
            Account { name, purse: Purse { income, bank, queue, forgiven } }
        };
        let accounts = head.accounts.into_iter().map(account).collect();
        Self { marks: head.kubernetes, accounts, ..Self::default() }
    }
}

impl SavedPod {
    pub(super) fn new(record: Record, leaving: bool) -> Self {
        let given_weight = record.owed_weight().map(|[given, _]| given);
        let Record { spec, hold, account } = record;
        let (terms, ledger) = (&spec.terms, account.ledger);
        let usage = account.usage.into_iter().map(|usage| SavedUsage {
            id: usage.id,
            counter_ns: usage.counter.map(nanos),
            used_ns: nanos(usage.used),
            borrowed_ns: nanos(usage.borrowed),
            long_run_percent: usage.long_run.map(|usage| usage.0),
        });
        Self {
            name: spec.name.clone(),
            reservation: terms.reservation,
            reserved: spec.reserved,
            planned: spec.planned.clone(),
            terms: SavedTerms {
                policy: terms.policy,
                cpu_floor: terms.cpu.floor.0,
                cpu_ceiling: terms.cpu.ceiling.map(|ceiling| ceiling.0),
                gpu_floor: terms.gpu.floor.0,
                gpu_ceiling: terms.gpu.ceiling.map(|ceiling| ceiling.0),
                bank: SavedTime(terms.bank),
                interval: terms.interval.map(SavedTime),
                static_cpu_share: terms.static_cpu_share,
                static_v: terms.static_v,
                borrow: terms.borrow,
            },
            paused: spec.paused,
            cgroup: spec.cgroup.clone(),
            identity: hold.map_or(0, |hold| hold.identity),
            original: hold.and_then(|hold| hold.original),
            limit_lingers: hold.is_some_and(|hold| hold.limit_lingers),
            original_weight: hold.and_then(|hold| Some(hold.weights?.own)),
            given_weight,
            created: spec.created().cloned(),
            unit: if let Origin::Unit(unit) = &spec.origin { Some(unit.clone()) } else { None },
            gpu: spec.gpu.clone(),
            kubernetes: spec.kubernetes().cloned(),
            job: spec.job.clone(),
            member: spec.member.clone(),
            booking: spec.booking.clone(),
            changes: spec.changes.clone(),
            leaving,
            account: SavedAccount {
                at_ns: nanos(account.at.0),
                unread_ns: nanos(account.unread),
                is_final: account.is_final,
                age_seconds: account.age.as_secs_f64(),
                queue: ledger.queue.0,
                earned: ledger.earned.0,
                paid: ledger.paid.0,
                used: ledger.used.0,
                borrowed: ledger.borrowed.0,
                withheld: ledger.withheld.0,
                forgiven: ledger.forgiven.0,
                held_back_ns: nanos(account.held_back),
                resources: usage.collect(),
            },
        }
    }
}

impl From<SavedPod> for Record {
    fn from(pod: SavedPod) -> Self {
        let SavedPod { name, terms, reserved, planned, paused, cgroup, gpu, account, .. } = pod;
        let SavedPod { identity, original, limit_lingers, job, member, booking, changes, .. } = pod;
        let bounds = |floor, ceiling: Option<f64>| Bounds {
            floor: Percent(floor),
            ceiling: ceiling.map(Percent),
        };
        let terms = Terms {
            reservation: pod.reservation,
            policy: terms.policy,
            cpu: bounds(terms.cpu_floor, terms.cpu_ceiling),
            gpu: bounds(terms.gpu_floor, terms.gpu_ceiling),
            bank: terms.bank.0,
            interval: terms.interval.map(|interval| interval.0),
            static_cpu_share: terms.static_cpu_share,
            static_v: terms.static_v,
            borrow: terms.borrow,
        };
        let origin = pod.kubernetes.map(Origin::Kubernetes).or(pod.unit.map(Origin::Unit));
        let origin = origin.or(pod.created.map(Origin::Run)).unwrap_or(Origin::Adopted);
        let weights =
            pod.original_weight.map(|own| Weights { own, held: pod.given_weight.unwrap_or(own) });
        let SavedAccount { queue, earned, paid, used, borrowed, withheld, forgiven, .. } = account;
        let [queue, earned, paid, used, borrowed, withheld, forgiven] =
            [queue, earned, paid, used, borrowed, withheld, forgiven].map(Tokens);
        let usage = account.resources.into_iter().map(|saved| Usage {
            id: saved.id,
            counter: saved.counter_ns.map(Duration::from_nanos),
            used: Duration::from_nanos(saved.used_ns),
            borrowed: Duration::from_nanos(saved.borrowed_ns),
            long_run: saved.long_run_percent.map(Percent),
        });
        Self {
            spec: Spec {
                name,
                terms,
                reserved,
                planned,
                paused,
                cgroup,
                origin,
                gpu,
                job,
                member,
                booking,
                changes,
                flaw: None,
            }
            .into(),
            hold: (identity != 0).then_some(Hold { identity, original, limit_lingers, weights }),
            account: Statement {
                at: Monotonic(Duration::from_nanos(account.at_ns)),
                unread: Duration::from_nanos(account.unread_ns),
                is_final: account.is_final,
                // An age near the largest time would overflow as it grows.
                age: Duration::from_secs_f64(account.age_seconds.clamp(0.0, 1e12)),
                held_back: Duration::from_nanos(account.held_back_ns),
                ledger: Ledger { queue, earned, paid, used, borrowed, withheld, forgiven },
                usage: usage.collect(),
            },
        }
    }
}

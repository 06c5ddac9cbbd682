//! The GPUs of one machine: which a new command gets, and whose memory is where.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use ration_policy::Percent;

use super::Engine;
use super::pods::Lifecycle;
use super::shortage::{Shortage, Want, largest};
use crate::model::{Booking, Device, ErrorKind, GpuSource, Grant, NewPod, PodId, Result, Spec};

/// One pod's part of one GPU.
struct Tenancy<'a> {
    pod: &'a Spec,
    /// What it holds, or if that is more, what it has booked.
    memory_bytes: u64,
    held_bytes: u64,
    has_booked: bool,
    load: Percent,
}

impl Engine {
    /// A booking that was a guess lapses if the pod opens another GPU instead.
    fn tenancy<'a>(&self, pod: &'a Lifecycle, gpu: &str) -> Tenancy<'a> {
        let (spec, running) = (&*pod.record().spec, pod.as_running());
        let used = running.and_then(|pod| pod.use_of(gpu));
        let (held, usage) = used.unwrap_or_default();
        let Booking { gpus, is_picked } = &spec.booking;
        let is_booked = gpus.iter().any(|booked| booked == gpu)
            && (*is_picked
                || used.is_some()
                || running.is_none_or(|pod| pod.pod.gpus().is_empty()));
        let cap = spec.shim().and_then(|shim| shim.memory_cap(gpu)).filter(|_| is_booked);
        // One that has just started will soon use what its tokens buy.
        let bought = spec.income().rate() / self.node.prices().gpu() / gpus.len().max(1) as f64;
        let expected = if is_booked { bought.min(Percent::WHOLE) } else { Percent::ZERO };
        Tenancy {
            pod: spec,
            memory_bytes: held.max(cap.unwrap_or(0)),
            held_bytes: held,
            has_booked: cap.is_some(),
            load: usage.max(expected),
        }
    }

    fn tenancies<'a>(&'a self, gpu: &'a str) -> impl Iterator<Item = Tenancy<'a>> {
        self.pods.all().map(move |(_, pod)| self.tenancy(pod, gpu))
    }

    /// The memory that those pods have booked or hold which `count`.
    pub(super) fn booked_memory(&self, gpu: &str, count: impl Fn(&Spec) -> bool) -> u64 {
        let chosen = self.tenancies(gpu).filter(|it| count(it.pod));
        chosen.fold(0, |sum, it| sum.saturating_add(it.memory_bytes))
    }

    /// Keeps the pods that have booked nothing on a GPU out of what others have, and within their account's maximum.
    pub(super) fn keep_bookings(&mut self) {
        if self.config.kubernetes.enabled || self.machine.gpus.is_empty() {
            return;
        }
        let mut rooms = BTreeMap::<PodId, BTreeMap<String, u64>>::new();
        // With no booking and no account, nothing can lower a cap.
        let matters = |pod: &Spec| !pod.booking.gpus.is_empty() || pod.member.is_some();
        let gpus = if self.pods.specs().any(matters) { &self.machine.gpus[..] } else { &[] };
        for gpu in gpus {
            let all = self.pods.all().map(|(id, pod)| (id, self.tenancy(pod, &gpu.uuid)));
            let all = Vec::from_iter(all);
            let (mut kept, mut by_account) = (0u64, BTreeMap::<_, u64>::new());
            for (_, it) in &all {
                let sum = by_account.entry(it.pod.account()).or_default();
                for sum in [sum, &mut kept] {
                    *sum = sum.saturating_add(it.memory_bytes);
                }
            }
            let unused =
                all.iter().map(|(_, it)| (it.pod.cgroup.dir(), it.memory_bytes - it.held_bytes));
            let awaited = BTreeMap::from_iter(unused.filter(|(_, bytes)| *bytes > 0));
            for (id, it) in all.iter().filter(|(_, it)| !it.has_booked) {
                // It may use what the job that started it has booked.
                let origin = it.pod.created().map(|created| created.origin.dir());
                let lent = origin.and_then(|dir| awaited.get(dir)).copied().unwrap_or(0);
                let left = |most: u64, taken: u64| {
                    most.saturating_sub((taken - it.held_bytes).saturating_sub(lent))
                };
                let (account, own) = (it.pod.account(), by_account[&it.pod.account()]);
                let most = account.and_then(|name| self.config.account(name)?.max_gpu_memory);
                let in_account = most.filter(|_| own > it.held_bytes).map(|most| left(most, own));
                let on_gpu = (!awaited.is_empty()).then(|| left(gpu.memory_bytes, kept));
                if let Some(room) = in_account.into_iter().chain(on_gpu).min() {
                    rooms.entry(*id).or_default().insert(gpu.uuid.clone(), room);
                }
            }
        }
        for pod in self.pods.running() {
            pod.set_rooms(rooms.remove(&pod.id).unwrap_or_default(), &mut self.turn);
        }
    }

    fn free_memory(&self, gpu: &Device) -> u64 {
        let outside = self.machine.outsiders.iter().filter(|it| it.gpu == gpu.uuid);
        let left = gpu.memory_bytes.saturating_sub(self.booked_memory(&gpu.uuid, |_| true));
        outside.fold(left, |left, it| left.saturating_sub(it.memory_bytes))
    }

    fn load(&self, gpu: &Device) -> Percent {
        let outside = self.machine.outsiders.iter().filter(|it| it.gpu == gpu.uuid);
        self.tenancies(&gpu.uuid).map(|it| it.load).chain(outside.map(|it| it.usage)).sum()
    }

    /// The GPUs that a pod could go on, if it asks for any. Refuses one that could never fit.
    pub(super) fn candidates(&self, NewPod { spec, wishes, .. }: &NewPod) -> Result<Vec<&Device>> {
        let (all, invalid) = (|| self.offered_gpus().filter(|it| it.healthy), ErrorKind::Invalid);
        let (count, cap) = (wishes.gpus, cap(spec));
        let is_meant =
            |gpu: &&Device| wishes.among.as_ref().map_or(count > 0, |it| it.contains(&gpu.uuid));
        for (there, how) in [
            (all().count(), "this node has"),
            (all().filter(is_meant).count(), "CUDA_VISIBLE_DEVICES leaves"),
        ] {
            if count > there {
                return Err(invalid.because(format!("--gpus {count} cannot be met: {how} {there}")));
            }
        }
        let large = Vec::from_iter(
            all().filter(|gpu| gpu.memory_bytes >= cap && (count == 0 || is_meant(gpu))),
        );
        let is_asked = count > 0 || wishes.among.is_some();
        if is_asked && large.len() < count.max(1) && all().next().is_some() {
            let sizes = Vec::from_iter(all().map(|gpu| ByteSize(gpu.memory_bytes).to_string()));
            return Err(invalid.because(format!(
                "{} of GPU memory is more than this node's GPUs have: {}",
                ByteSize(cap),
                sizes.join(", ")
            )));
        }
        Ok(large.into_iter().filter(is_meant).collect())
    }

    /// The least loaded of the `candidates` that have room for the pod's memory.
    pub(super) fn pick(
        &self,
        new: &NewPod,
        mut candidates: Vec<&Device>,
    ) -> std::result::Result<Booking, Shortage> {
        let (cap, account) = (cap(&new.spec), new.spec.account());
        let count = new.wishes.gpus.max(1).min(candidates.len());
        if cap > 0 && !new.force {
            let most = account.and_then(|name| self.config.account(name)?.max_gpu_memory);
            let own = |gpu: &Device| self.booked_memory(&gpu.uuid, |pod| pod.account() == account);
            candidates.retain(|gpu| most.is_none_or(|most| own(gpu).saturating_add(cap) <= most));
            if let Some((name, most)) = account.zip(most).filter(|_| candidates.len() < count) {
                let (cap, most) = (ByteSize(cap), ByteSize(most));
                let why = format!(
                    "{cap} of GPU memory does not fit: the jobs of {name} may book {most} on each GPU"
                );
                return Err(Shortage { want: Want::MemoryOf(name.to_owned()), why });
            }
            let full = Vec::from_iter(candidates.extract_if(.., |gpu| self.free_memory(gpu) < cap));
            if let Some(gpu) = full
                .iter()
                .max_by_key(|it| self.free_memory(it))
                .filter(|_| candidates.len() < count)
            {
                return Err(Shortage { want: Want::Memory, why: self.describe_full(gpu, cap) });
            }
        }
        candidates.sort_by(|a, b| {
            let by_memory = self.free_memory(b).cmp(&self.free_memory(a));
            self.load(a).0.round().total_cmp(&self.load(b).0.round()).then(by_memory)
        });
        candidates.truncate(count);
        candidates.sort_by_key(|gpu| gpu.index);
        let gpus = candidates.iter().map(|gpu| gpu.uuid.clone()).collect();
        Ok(Booking { gpus, is_picked: new.wishes.gpus > 0 })
    }

    fn describe_full(&self, gpu: &Device, asked: u64) -> String {
        let pods = self.tenancies(&gpu.uuid).map(|it| (it.pod.title(), it.memory_bytes));
        let outside = self.machine.outsiders.iter().filter(|it| it.gpu == gpu.uuid).map(|it| {
            (format!("process {} ({}, outside Ration)", it.pid, it.user), it.memory_bytes)
        });
        let holders = largest(pods.chain(outside).filter(|it| it.1 > 0), ByteSize);
        let (asked, free) = (ByteSize(asked), ByteSize(self.free_memory(gpu)));
        format!("{asked} of GPU memory does not fit: GPU {} has {free} free; {holders}", gpu.index)
    }
}

/// The memory that a pod may hold on each GPU, or 0 with no cap.
pub(super) fn cap(pod: &Spec) -> u64 {
    pod.shim().and_then(|shim| shim.memory_cap_bytes).unwrap_or(0)
}

/// Notes the booking. A pod that was sent to some GPUs can open no other.
pub(super) fn book(pod: &mut Spec, booking: Booking) {
    if let Some(GpuSource::Shim(shim)) = pod.gpu.as_mut().filter(|_| booking.is_picked) {
        let memory_cap_bytes = shim.memory_cap_bytes;
        let grant = |gpu: &String| Grant { gpu: gpu.clone(), share: None, memory_cap_bytes };
        shim.grants = Some(booking.gpus.iter().map(grant).collect());
    }
    pod.booking = booking;
}

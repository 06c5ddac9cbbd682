//! The GPUs, as plain data in a shared file. Nothing runs by itself: whoever looks first moves them on to the
//! present, so the result does not depend on how the host schedules anybody.
//!
//! Each GPU runs one client at a time, in slices. A client's streams run side by side while it has the GPU.

pub const MAX_GPUS: usize = 8;
pub const CLIENTS: usize = 1024;
/// Streams share this many hardware queues, as on a real GPU.
pub const LANES: usize = 8;
const DEPTH: usize = 1024;
pub const EVENTS: usize = 8192;
const BARRIERS: usize = 64;
const SLICE: u64 = 2_000_000;
/// NVML's sampling period, and how many periods it remembers.
pub const PERIOD: u64 = 200_000_000;
pub const PERIODS: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Op {
    kind: u16,
    /// A barrier's parties, or the nanoseconds that a record has yet to take.
    parties: u16,
    index: u32,
    value: u64,
}

const KERNEL: u16 = 0;
const BARRIER: u16 = 1;
const SPINNING: u16 = 2;
const RECORD: u16 = 3;
const WAIT: u16 = 4;
const GATE: u16 = 5;

impl Op {
    pub fn kernel(nanos: u64) -> Self {
        Self { kind: KERNEL, parties: 0, index: 0, value: nanos }
    }

    /// A kernel that [`Machine::finish`] may end sooner.
    pub fn at_most(nanos: u64) -> Self {
        Self { parties: 1, ..Self::kernel(nanos) }
    }

    pub fn barrier(nanos: u64, id: u64, parties: u64) -> Self {
        Self {
            kind: BARRIER,
            parties: (parties as u16).max(1),
            index: id as u32 % BARRIERS as u32,
            value: nanos,
        }
    }

    pub fn record(event: usize, serial: u64, cost: u16) -> Self {
        Self { kind: RECORD, parties: cost, index: event as u32, value: serial }
    }

    pub fn wait(event: usize, serial: u64) -> Self {
        Self { kind: WAIT, ..Self::record(event, serial, 0) }
    }

    /// Holds its lane up, with nothing running, until [`Machine::finish`].
    pub fn gate() -> Self {
        Self { kind: GATE, ..Self::kernel(0) }
    }
}

/// One process's use of one GPU. It stays after the process has gone, until its place is needed.
#[repr(C)]
pub struct Client {
    pub pid: u32,
    pub gpu: u32,
    pub alive: u64,
    pub memory: u64,
    pub true_time: u64,
    /// A ring of periods, each with its number and the time run in it.
    pub history: [[u64; 2]; PERIODS],
    /// How many operations each lane has finished, and how many it has been given.
    pub done: [u64; LANES],
    pub issued: [u64; LANES],
    /// What each lane's spinning kernel waits for its barrier's count to reach.
    targets: [u64; LANES],
}

#[repr(C)]
struct Work {
    ops: [[Op; DEPTH]; LANES],
    /// The serial number of each event's last completed record, and when that was.
    events: [[u64; 2]; EVENTS],
}

#[repr(C)]
pub struct Gpu {
    current: usize,
    slice_left: u64,
    pub true_time: u64,
}

#[repr(C)]
pub struct Machine {
    pub now: u64,
    pub reaped_at: u64,
    pub admitted: usize,
    pub gpus: [Gpu; MAX_GPUS],
    barriers: [u64; BARRIERS],
    /// A bit for each client that has work queued.
    active: [u64; CLIENTS / 64],
    pub clients: [Client; CLIENTS],
    work: [Work; CLIENTS],
}

impl Machine {
    pub fn admit(&mut self, slot: usize, pid: u32, gpu: usize) {
        let (history, lanes) = ([[0; 2]; PERIODS], [0; LANES]);
        self.clients[slot] = Client {
            pid,
            gpu: gpu as u32,
            alive: 1,
            memory: 0,
            true_time: 0,
            history,
            done: lanes,
            issued: lanes,
            targets: lanes,
        };
        if self.admitted >= CLIENTS {
            self.work[slot].events.fill([0; 2]);
        }
        self.admitted += 1;
    }

    /// Drops a dead client's work and memory.
    pub fn evict(&mut self, slot: usize) {
        let client = &mut self.clients[slot];
        (client.alive, client.memory, client.done) = (0, 0, client.issued);
        self.active[slot / 64] &= !(1 << (slot % 64));
    }

    pub fn known(&self) -> impl Iterator<Item = (usize, &Client)> {
        self.clients.iter().take(self.admitted).enumerate()
    }

    pub fn memory_used(&self, gpu: usize) -> u64 {
        self.known()
            .filter(|(_, client)| client.gpu as usize == gpu)
            .map(|(_, client)| client.memory)
            .sum()
    }

    /// Returns false if the lane is full.
    pub fn push(&mut self, slot: usize, lane: usize, op: Op) -> bool {
        let client = &mut self.clients[slot];
        if client.issued[lane] - client.done[lane] == DEPTH as u64 {
            return false;
        }
        self.work[slot].ops[lane][client.issued[lane] as usize % DEPTH] = op;
        client.issued[lane] += 1;
        self.active[slot / 64] |= 1 << (slot % 64);
        true
    }

    /// Ends a lane's `upto`th operation now, unless it has ended.
    pub fn finish(&mut self, slot: usize, lane: usize, upto: u64) {
        if self.clients[slot].done[lane] < upto {
            self.work[slot].ops[lane][(upto - 1) as usize % DEPTH] = Op::kernel(0);
        }
    }

    /// When a record of an event completed.
    pub fn event_time(&self, slot: usize, event: usize, serial: u64) -> Option<u64> {
        let [done, time] = self.work[slot].events[event];
        (done >= serial).then_some(time)
    }

    /// The least time that a lane needs to finish its first `upto` operations.
    pub fn time_to(&self, slot: usize, lane: usize, upto: u64) -> u64 {
        let ops = (self.clients[slot].done[lane]..upto)
            .map(|n| self.work[slot].ops[lane][n as usize % DEPTH]);
        // A kernel with a party may be ended early.
        let kernels = ops.filter(|op| op.kind <= SPINNING && (op.kind, op.parties) != (KERNEL, 1));
        kernels.fold(0, |sum, op| sum.saturating_add(op.value))
    }

    pub fn active(&self) -> impl Iterator<Item = usize> + use<> {
        self.active.into_iter().enumerate().flat_map(|(word, bits)| {
            let rest = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
            rest.take_while(|&bits| bits != 0)
                .map(move |bits| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    pub fn advance(&mut self, now: u64) {
        loop {
            let mut running = [None; MAX_GPUS];
            let gpus = self.active().fold(0u32, |gpus, slot| gpus | 1 << self.clients[slot].gpu);
            let mut step = now.saturating_sub(self.now).min(PERIOD - self.now % PERIOD);
            for gpu in (0..MAX_GPUS).filter(|gpu| gpus >> gpu & 1 != 0) {
                if let Some((slot, until)) = self.schedule(gpu) {
                    running[gpu] = Some(slot);
                    step = step.min(until).min(self.gpus[gpu].slice_left);
                }
            }
            if self.now >= now || running == [None; MAX_GPUS] {
                self.now = now;
                return;
            }
            running.into_iter().flatten().for_each(|slot| self.run(slot, step));
            self.now += step;
        }
    }

    /// Picks a GPU's client, and says how long it runs before one of its kernels ends.
    fn schedule(&mut self, gpu: usize) -> Option<(usize, u64)> {
        let Gpu { current, slice_left, .. } = self.gpus[gpu];
        if self.clients[current].gpu as usize == gpu
            && let Some(until) = self.retire(current).filter(|_| slice_left > 0)
        {
            return Some((current, until));
        }
        for slot in self
            .active()
            .filter(|&slot| slot > current)
            .chain(self.active().filter(|&slot| slot <= current))
        {
            if self.clients[slot].gpu as usize == gpu
                && let Some(until) = self.retire(slot)
            {
                (self.gpus[gpu].current, self.gpus[gpu].slice_left) = (slot, SLICE);
                return Some((slot, until));
            }
        }
        None
    }

    /// Does all of a client's work that takes no time. Returns how soon a kernel ends, if any is running.
    fn retire(&mut self, slot: usize) -> Option<u64> {
        let (client, work) = (&mut self.clients[slot], &mut self.work[slot]);
        loop {
            let (mut until, mut recorded) = (None::<u64>, false);
            for lane in 0..LANES {
                while client.done[lane] < client.issued[lane] {
                    let op = &mut work.ops[lane][client.done[lane] as usize % DEPTH];
                    let index = op.index as usize;
                    if op.kind == BARRIER {
                        self.barriers[index] += 1;
                        client.targets[lane] =
                            self.barriers[index].next_multiple_of(op.parties.into());
                        op.kind = SPINNING;
                    }
                    if op.kind == SPINNING && self.barriers[index] >= client.targets[lane] {
                        op.kind = KERNEL;
                    }
                    match op.kind {
                        RECORD if op.parties > 0 => {
                            until = Some(until.unwrap_or(u64::MAX).min(op.parties.into()));
                            break;
                        }
                        GATE => break,
                        RECORD if work.events[index][0] < op.value => {
                            (work.events[index], recorded) = ([op.value, self.now], true)
                        }
                        WAIT if work.events[index][0] < op.value => break,
                        KERNEL | SPINNING if op.kind == SPINNING || op.value > 0 => {
                            let left = if op.kind == KERNEL { op.value } else { SLICE / 16 };
                            until = Some(until.map_or(left, |until| until.min(left)));
                            break;
                        }
                        _ => {}
                    }
                    client.done[lane] += 1;
                }
            }
            if !recorded {
                if client.done == client.issued {
                    self.active[slot / 64] &= !(1 << (slot % 64));
                }
                return until;
            }
        }
    }

    fn run(&mut self, slot: usize, nanos: u64) {
        let (client, mut worked) = (&mut self.clients[slot], 0);
        for lane in (0..LANES).filter(|&lane| client.done[lane] < client.issued[lane]) {
            let op = &mut self.work[slot].ops[lane][client.done[lane] as usize % DEPTH];
            match op.kind {
                KERNEL => (op.value, worked) = (op.value.saturating_sub(nanos), nanos),
                SPINNING => worked = nanos,
                // Recording takes the GPU's time, but is none of the client's work.
                RECORD => op.parties = op.parties.saturating_sub(nanos as u16),
                _ => {}
            }
        }
        let period = self.now / PERIOD;
        let entry = &mut client.history[period as usize % PERIODS];
        *entry = [period, worked + if entry[0] == period { entry[1] } else { 0 }];
        client.true_time += worked;
        let gpu = &mut self.gpus[client.gpu as usize];
        gpu.true_time += worked;
        gpu.slice_left -= nanos;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn two_clients() -> Box<Machine> {
        // SAFETY: zero is valid for every field.
        let mut machine = unsafe { Box::<Machine>::new_zeroed().assume_init() };
        machine.admit(0, 10, 0);
        machine.admit(1, 11, 0);
        machine
    }

    #[test]
    fn events_take_in_other_clients_slices() {
        let mut machine = two_clients();
        for op in [Op::record(0, 1, 0), Op::kernel(10 * MS), Op::record(1, 2, 0)] {
            machine.push(0, 0, op);
        }
        machine.push(1, 0, Op::kernel(30 * MS));
        machine.advance(100 * MS);
        assert_eq!(
            (machine.event_time(0, 0, 1), machine.event_time(0, 1, 2)),
            (Some(0), Some(20 * MS))
        );
        assert_eq!([0, 1].map(|slot| machine.clients[slot].true_time), [10 * MS, 30 * MS]);
    }

    #[test]
    fn streams_overlap_unless_one_waits() {
        let mut machine = two_clients();
        for (lane, op) in [
            (0, Op::kernel(5 * MS)),
            (1, Op::kernel(5 * MS)),
            (1, Op::record(0, 1, 0)),
            (2, Op::wait(0, 1)),
            (2, Op::kernel(MS)),
        ] {
            machine.push(0, lane, op);
        }
        machine.advance(100 * MS);
        assert_eq!(machine.gpus[0].true_time, 6 * MS);
    }

    #[test]
    fn a_record_delays_its_lane_and_a_gate_stops_it() {
        let mut machine = two_clients();
        for op in [
            Op::record(0, 1, 2500),
            Op::kernel(MS),
            Op::record(1, 2, 2500),
            Op::gate(),
            Op::kernel(MS),
        ] {
            machine.push(0, 0, op);
        }
        machine.advance(50 * MS);
        assert_eq!((machine.event_time(0, 1, 2), machine.gpus[0].true_time), (Some(MS + 5000), MS));
        machine.finish(0, 0, 4);
        machine.advance(60 * MS);
        assert_eq!(machine.gpus[0].true_time, 2 * MS);
    }

    #[test]
    fn a_barrier_spins_until_its_peer_starts() {
        let mut machine = two_clients();
        machine.push(0, 0, Op::barrier(MS, 3, 2));
        machine.advance(50 * MS);
        assert_eq!((machine.clients[0].true_time, machine.clients[0].done[0]), (50 * MS, 0));
        machine.push(1, 0, Op::barrier(MS, 3, 2));
        machine.advance(60 * MS);
        assert_eq!(machine.active().count(), 0);
    }
}

//! A context's events, what they cost, and the tie between their timestamps and the host's clock.

use ration_shim_protocol::clock::{self, MS, US};

use crate::driver::{self, Handle, SUCCESS, Status};

/// The cost of an event is the least of this many timings, and is not believed to be more than the second.
const COST_TIMINGS: u32 = 8;
const MOST_COST: u64 = 5 * US;

/// The events around one launch.
#[derive(Clone, Copy)]
pub struct Events {
    /// Recorded just before `start`, to show what an event costs.
    pub probe: Option<Handle>,
    pub start: Handle,
    pub end: Handle,
}

#[derive(Default)]
pub struct Timer {
    spare: Vec<Handle>,
    /// A completed event, and the host time at which it is thought to have completed.
    reference: Option<(Handle, u64)>,
    /// The GPU time that an event takes, which every timing includes once.
    pub cost: u64,
    /// The timings of that so far, and those in flight.
    cost_timings: u32,
    probes: u32,
}

impl Timer {
    /// The cost shows only on a stream that `is_busy`. On an idle one, events wait for the host.
    pub fn take_events(&mut self, context: Handle, is_busy: bool) -> Option<Events> {
        while self.spare.len() < 3 {
            let create = || driver::get(|event| driver::create_event(event, 0));
            self.spare.push(driver::relaxed(|| driver::in_context(context, create))?);
        }
        let probes = is_busy && self.cost_timings + self.probes < COST_TIMINGS;
        self.probes += u32::from(probes);
        let probe = probes.then(|| self.spare.pop()).flatten();
        Some(Events { probe, start: self.spare.pop()?, end: self.spare.pop()? })
    }

    pub fn give_back(&mut self, Events { probe, start, end }: Events) {
        self.spare.extend([start, end]);
        self.take_back_probe(probe);
    }

    fn take_back_probe(&mut self, probe: Option<Handle>) {
        self.probes = self.probes.saturating_sub(probe.is_some().into());
        self.spare.extend(probe);
    }

    /// Learns from events that were all queued before the first completed.
    pub fn learn_cost(&mut self, events: Events) {
        let Some(Ok(gap)) = events.probe.map(|probe| elapsed(probe, events.start)) else { return };
        let most = if self.cost_timings == 0 { MOST_COST } else { self.cost };
        (self.cost, self.cost_timings) = (gap.unsigned_abs().min(most), self.cost_timings + 1);
    }

    /// When an event completed, by the host's clock. That is known to be after `not_before` and before now, and
    /// whenever the reference says otherwise it is the reference that is corrected.
    pub fn time_of(&mut self, event: Handle, not_before: u64) -> Result<u64, Status> {
        let Some((reference, at)) = &mut self.reference else {
            return status(driver::query_event(event)).map(|()| not_before);
        };
        let guess = at.saturating_add_signed(elapsed(*reference, event)?);
        let time = guess.max(not_before).min(clock::now());
        *at = at.wrapping_add(time.wrapping_sub(guess));
        Ok(time)
    }

    /// Takes back the events of a span that ended at `end`. Elapsed times are single floats, so the reference
    /// has to be recent.
    pub fn retire(&mut self, mut events: Events, end: u64) {
        match &mut self.reference {
            Some((_, at)) if end.saturating_sub(*at) < 500 * MS => {}
            Some((old, at)) => {
                std::mem::swap(old, &mut events.end);
                *at = end;
            }
            None => {
                self.reference = Some((events.end, end));
                self.spare.push(events.start);
                return self.take_back_probe(events.probe);
            }
        }
        self.give_back(events);
    }
}

fn status(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

#[allow(clippy::cast_possible_truncation, reason = "saturates")]
pub fn elapsed(from: Handle, to: Handle) -> Result<i64, Status> {
    let mut millis = 0.0;
    status(driver::elapsed_millis(&mut millis, from, to))?;
    Ok((f64::from(millis) * 1e6).round() as i64)
}

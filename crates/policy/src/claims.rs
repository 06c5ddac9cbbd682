//! What the pods on one resource want. A pod that its neighbours crowd out reports no throttling, so
//! its use shows what it wants only while there is room for more.

use crate::lane::{AT_LIMIT, Lane};
use crate::units::Percent;

/// The part of a contended resource that is left as that room.
const GAP: f64 = 0.025;
/// A pod whose use rises into that room gets this many times the rise on top.
const RISE: f64 = 4.0;

/// One resource, as a whole.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Supply {
    pub(crate) capacity: Percent,
    /// How much of it work that Ration does not manage is using.
    pub(crate) taken: Percent,
    /// Whether its scheduler gives every pod a fair turn. If not, one that seems idle may be starving.
    pub(crate) is_fair: bool,
}

/// Returns what gives each of the `lanes` its claim on the resource.
pub(crate) fn claims<'a>(
    lanes: impl Iterator<Item = &'a Lane>,
    Supply { capacity, taken, is_fair }: Supply,
) -> impl Fn(&Lane) -> Percent {
    let [mut used, mut recent, mut wanted] = [Percent::ZERO; 3];
    let (mut modest, mut stopped) = (0.0, 1f64);
    for lane in lanes {
        used += lane.gauge.last_usage;
        recent += lane.usage();
        match lane.wanted(is_fair) {
            Some(own) => (wanted, modest) = (wanted + own, modest + 1.0),
            None if lane.grant.cut || lane.grant.would_borrow => {
                stopped = stopped.min(lane.gauge.recent_throttled.get() / capacity)
            }
            None => {}
        }
    }
    let (gap, free) = (GAP * capacity, capacity - taken);
    let is_full = used > free - gap / 2.0;
    // A quota lets a greedy pod take all there is and then stops it. All idle time falls in that stop,
    // which shows what the others take when they can.
    let unhindered = match stopped > GAP / 2.0 {
        true => (free - (free - recent) / stopped).min(wanted / stopped),
        false => Percent::ZERO,
    };
    // Outside work would fill the room. Making way for all of it would hand it the node.
    let kept_free = gap + taken.min((1.0 - AT_LIMIT) * capacity);

    move |lane| {
        let Some(own) = lane.wanted(is_fair) else { return Percent(f64::INFINITY) };
        let part = own / wanted.max(Percent(1e-9));
        let risen = (lane.gauge.last_usage - lane.usage()).max(Percent::ZERO);
        let rise = if is_full { RISE * risen } else { Percent::ZERO };
        let claim = (own + part * (gap + taken) + rise).min(2.0 * own);
        if is_fair {
            claim
        } else {
            claim.max(own + kept_free / modest + rise).max(part * unhindered)
        }
    }
}

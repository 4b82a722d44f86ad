//! When a snapshot is due, and how much of the disk to keep for one. All sizes are in bytes.

use crate::version::Live;

/// Below this, replaying a log takes less time than is worth a snapshot.
const LEAST_BACKLOG: u64 = 16 << 20;
/// Less than this is not worth giving back while the disk has room.
const LEAST_GAIN: u64 = 1 << 20;

impl Live {
    /// Room for a snapshot once `more` is stored, and for the records of more removals than it takes
    /// to make one due.
    pub(super) fn reserve(self, more: u64) -> u64 {
        let live = self.whole.saturating_add(more);
        live.saturating_add(live / 16 + LEAST_GAIN)
    }
}

/// What the disk has for the store.
pub(super) struct Room {
    /// Outside the reserve.
    pub(super) free: u64,
    pub(super) fits_snapshot: bool,
}

#[derive(Default)]
pub(super) struct Pace {
    /// The owner's choice of the backlog at which a snapshot begins.
    pub(super) fixed: Option<u64>,
    /// Whether memory holds something that only a snapshot would record.
    pub(super) is_urgent: bool,
    /// Whether the reserve has fallen short since the last snapshot began.
    pub(super) is_short_of_room: bool,
    snapshot: u64,
    /// The logs from before the last try at a snapshot, which are there until one succeeds.
    old_logs: u64,
    most_live: u64,
    /// Whether the last try is still under way, or has failed.
    is_unfinished: bool,
}

impl Pace {
    pub(super) fn is_due(&mut self, backlog: u64, live: u64, room: impl Fn() -> Room) -> bool {
        self.most_live = self.most_live.max(live);
        let dead = [self.snapshot, self.old_logs, backlog]
            .into_iter()
            .fold(0, u64::saturating_add);
        let dead = dead.saturating_sub(live);
        let would_make_room = |room: Room| {
            // Writes go on meanwhile, so it pays to begin before any is refused.
            let is_filling = !self.is_unfinished && room.free < live / 2 && dead >= live / 4;
            room.fits_snapshot && (self.is_short_of_room || is_filling)
        };
        // A log as long as the snapshot keeps both the writing and the opening within twice the least.
        self.is_urgent
            || backlog >= self.fixed.unwrap_or(self.snapshot.max(LEAST_BACKLOG))
            || self.most_live - live >= live.max(LEAST_GAIN)
            || dead >= (live / 32).max(LEAST_GAIN / 16) && would_make_room(room())
    }

    /// If the snapshot then fails, the next try waits its turn.
    pub(super) fn began(&mut self, backlog: u64, live: u64) {
        self.old_logs = self.old_logs.saturating_add(backlog);
        (self.most_live, self.is_unfinished) = (live, true);
        (self.is_urgent, self.is_short_of_room) = (false, false);
    }

    pub(super) fn finished(&mut self, size: u64) {
        (self.snapshot, self.old_logs, self.is_unfinished) = (size, 0, false);
        self.most_live = self.most_live.max(size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clear_during_a_snapshot_makes_the_next_one_due() {
        let plenty = || Room {
            free: u64::MAX,
            fits_snapshot: true,
        };
        let mut pace = Pace::default();
        pace.began(LEAST_BACKLOG, 12 << 20);
        assert!(pace.is_due(100, 2000, plenty));
        pace.began(100, 2000);
        assert!(!pace.is_due(0, 2000, plenty));
    }
}

//! The model's time, and what each holder's counter reads.
//!
//! Time stands still unless a step moves it, so everything else is as quick as the attacker likes.

use kvsev_core::lease::{Now, Ticks};

/// What the counter reads when the store starts.
const UPTIME: Ticks = 1 << 40;
/// After this, an epoch gets the longest lease.
const IDLE: Ticks = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Time {
    pub(super) was_reset: bool,
    ticks: Ticks,
}

impl Default for Time {
    fn default() -> Self {
        let (was_reset, ticks) = (false, UPTIME);
        Self { was_reset, ticks }
    }
}

impl Time {
    pub(super) const RESET: Self = Self {
        was_reset: true,
        ticks: 0,
    };

    pub(super) fn after_idling(self) -> Self {
        let ticks = self.ticks + IDLE;
        Self { ticks, ..self }
    }

    /// When a counter that was reset reads again what it did at `earlier`, if that is still to come.
    pub(super) fn back_at(self, earlier: Self) -> Option<Self> {
        let ticks = earlier.ticks;
        (ticks > self.ticks).then_some(Self { ticks, ..self })
    }
}

/// One holder's counter. Each reading is taken on the core that suits the attacker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counter {
    pub(super) rate: u64,
    pub(super) skew: Ticks,
}

impl Counter {
    /// The era changes as late as it may: when the counter's values come back.
    pub(super) fn behind(self, time: Time) -> Now {
        Now {
            ticks: time.ticks * self.rate,
            era: (time.was_reset && time.ticks >= UPTIME).into(),
        }
    }

    pub(super) fn ahead(self, time: Time) -> Now {
        let now = self.behind(time);
        let ticks = now.ticks + self.skew;
        Now { ticks, ..now }
    }

    /// The first time after `time` at which some core reads `until`.
    pub(super) fn reaching(self, until: Ticks, time: Time) -> Time {
        let ticks = (until - self.skew).div_ceil(self.rate);
        Time { ticks, ..time }
    }
}

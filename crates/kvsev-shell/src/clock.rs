//! The CPU's counter, by which leases run.

use std::thread;
use std::time::{Duration, Instant};

use kvsev_core::lease::{Now, Ticks};
use kvsev_core::read::{Arrival, Believed};
use rustix::time::{ClockId, clock_gettime};

use crate::error::{Cause, Error};

/// Twice the longest wait at the slowest counter. One that has not got there has stopped.
const PATIENCE: Duration = Duration::from_millis(2200);
/// About how late a sleep ends.
const SLACK: Duration = Duration::from_micros(70);

#[cfg(feature = "danger-tamper")]
pub(crate) type Counter = std::sync::Arc<dyn Fn() -> Now + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Clock {
    /// It gives the counter's rate, which only says how long to sleep between two readings.
    origin: (Instant, Ticks),
    #[cfg(feature = "danger-tamper")]
    pub(crate) stand_in: Option<Counter>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            origin: (Instant::now(), read().ticks),
            #[cfg(feature = "danger-tamper")]
            stand_in: None,
        }
    }
}

/// RDTSCP waits for the instructions before it, so this is never earlier than they were.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[inline]
fn read() -> Now {
    let seconds = clock_gettime(ClockId::MonotonicCoarse).tv_sec;
    let (era, ticks) = (seconds.cast_unsigned(), snp_attach::read_counter());
    Now { ticks, era }
}

/// Leases are off here, so this only waits out those of an earlier holder.
#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
fn read() -> Now {
    let time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let ticks = time.as_nanos().try_into().unwrap_or(Ticks::MAX);
    Now { ticks, era: 0 }
}

impl Clock {
    pub(crate) const IS_DIRECT: bool = cfg!(all(target_arch = "x86_64", target_os = "linux"));

    #[inline]
    pub(crate) fn now(&self) -> Now {
        #[cfg(feature = "danger-tamper")]
        if let Some(counter) = &self.stand_in {
            return counter();
        }
        read()
    }

    /// Returns the first reading that is not before `until`.
    pub(crate) fn wait(&self, until: Ticks) -> Result<Now, Cause> {
        let began = Instant::now();
        loop {
            let now = self.now();
            let left = match until.checked_sub(now.ticks) {
                None | Some(0) => return Ok(now),
                Some(_) if began.elapsed() > PATIENCE => return Err(Cause::ClockStopped),
                Some(left) => left as f64,
            };
            let passed = read().ticks.saturating_sub(self.origin.1) as f64;
            let seconds = self.origin.0.elapsed().as_secs_f64() * left / passed;
            match Duration::from_secs_f64(seconds.min(0.005)).checked_sub(SLACK) {
                Some(time) => thread::sleep(time),
                None => thread::yield_now(),
            }
        }
    }

    pub(crate) fn pause(&self, ticks: Ticks) -> Result<Now, Error> {
        (self.wait(self.now().ticks.saturating_add(ticks))).map_err(Error::Unavailable)
    }

    pub(crate) fn show(&self, arrival: Arrival) -> Result<Believed, Cause> {
        let now = self.wait(arrival.until())?;
        arrival.show(now).ok_or(Cause::ClockStopped)
    }
}

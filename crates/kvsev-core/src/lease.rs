//! For how long one answer of the Auth VM serves further reads.
//!
//! > A confirmation may serve until a deadline, if no write that outdates it is shown or
//! > acknowledged before that deadline.
//!
//! A lease's length follows from its epoch's age alone, so nobody chooses it and no replay can make
//! a reader and a writer disagree on it. A reader counts the age from a time after the epoch began,
//! and a writer from a time before. So a store that is only read gets long leases, and a busy
//! writer waits little.

/// Counts of the CPU's own counter. No calibration turns them into seconds, so none can be bent.
pub type Ticks = u64;

/// A reading of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Now {
    /// The counter.
    pub ticks: Ticks,
    /// Changes every second and never comes back, as the counter's values do after a suspension
    /// that resets it. No lease outlives its era, so a false one can only end a lease.
    pub era: u64,
}

/// What a counter is good for, and so which leases a line of Auth VMs has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Leases {
    /// None: each read has its own challenge.
    Off,
    /// Whatever stops or rewinds the counter does the same to the Auth VM.
    Local,
    /// The counter runs on whatever the host does, at 1 to 8 GHz.
    Remote,
}

/// Several round trips to an Auth VM on this machine: 0.3 ms at 3 GHz.
const SHORTEST: Ticks = 1_000_000;
/// How far two cores' counters may be apart.
const SKEW: Ticks = 1 << 14;
/// How many times faster than another machine's this one's counter may run.
const DRIFT: u64 = 8;

impl Leases {
    pub(crate) const ALL: [Self; 3] = [Self::Off, Self::Local, Self::Remote];

    /// At 3 GHz, 4 ms and 45 ms.
    pub const fn longest(self) -> Ticks {
        match self {
            Self::Off => 0,
            Self::Local => 12_000_000,
            Self::Remote => 1 << 27,
        }
    }

    /// It never falls as the age grows. That is all that the writer's wait rests on.
    pub(crate) fn length(self, age: Ticks) -> Ticks {
        (age / 16).max(SHORTEST).min(self.longest())
    }

    /// How long a writer waits for the leases of an epoch that is at most this old.
    pub(crate) fn wait(self, age: Ticks) -> Ticks {
        match self {
            Self::Off => 0,
            _ => self.length(age.saturating_add(2 * SKEW)) + 2 * SKEW,
        }
    }

    /// How long a new line or a new holder waits for the `earlier` one's leases.
    pub fn wait_for(self, earlier: Self) -> Ticks {
        let is_one_counter = (self, earlier) == (Self::Local, Self::Local);
        earlier.wait(Ticks::MAX) * if is_one_counter { 1 } else { DRIFT }
    }

    /// Writes the choice into the end of a line's fresh value, which its attestation covers, or of
    /// a mark at the witness.
    pub fn stamp<const N: usize>(self, mut random: [u8; N]) -> [u8; N] {
        if let (Some(stamp), Some(end)) = (self.ending(), random.last_chunk_mut()) {
            *end = stamp;
        }
        random
    }

    /// Reads such a stamp.
    pub fn stamped_on(bytes: &[u8]) -> Self {
        let is_there = |leases: &Self| leases.ending().is_some_and(|end| bytes.ends_with(&end));
        Self::ALL.into_iter().find(is_there).unwrap_or(Self::Off)
    }

    fn ending(self) -> Option<[u8; 8]> {
        match self {
            Self::Off => None,
            Self::Local => Some(*b"leases:1"),
            Self::Remote => Some(*b"leases:2"),
        }
    }
}

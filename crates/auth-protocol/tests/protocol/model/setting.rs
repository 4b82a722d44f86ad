//! What one search is about: the store, the attacker and the bounds.

use auth_protocol::danger::Check as VmCheck;
use kvsev_core::Check;
use kvsev_core::lease::{Leases, Ticks};
use kvsev_core::read::Witnessing;

use super::clock::Counter;
use crate::support::Mode;

/// What an attacker replays. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Replays {
    /// The store's pairs and nodes, its lease's record and its epoch's terms. It also garbles them.
    Data,
    /// An Auth VM's root alone, or its whole memory.
    AuthVms,
    /// The store's keys and its place in the protocol, at a time when no operation is running.
    StoreBetweenOperations,
    /// Those, at any time.
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attacker {
    pub(super) replays: Replays,
    /// It picks each successor, sends any request that it has seen to any VM, and lies about retiring.
    pub(super) runs_host: bool,
    /// It may have one head handed over in two different ways.
    pub(super) hands_over_twice: bool,
}

pub(super) const DATA: Attacker = Attacker {
    replays: Replays::Data,
    runs_host: false,
    hands_over_twice: true,
};
pub(super) const ROOT_AND_HOST: Attacker = Attacker {
    replays: Replays::AuthVms,
    runs_host: true,
    ..DATA
};
pub(super) const ALL_MEMORY: Attacker = Attacker {
    replays: Replays::StoreBetweenOperations,
    ..DATA
};
pub(super) const KEEPS_A_VM_ALIVE: Attacker = Attacker {
    replays: Replays::Store,
    runs_host: true,
    hands_over_twice: false,
};
pub(super) const HANDS_OVER_TWICE: Attacker = Attacker {
    hands_over_twice: true,
    ..KEEPS_A_VM_ALIVE
};
pub(super) const ATTACKERS: [Attacker; 5] = [
    DATA,
    ROOT_AND_HOST,
    ALL_MEMORY,
    KEEPS_A_VM_ALIVE,
    HANDS_OVER_TWICE,
];

/// A defence that is taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Without {
    Vm(VmCheck),
    Lease(Check),
    FreshChallenge,
    /// A reader has its root confirmed under the stored epoch key, and not the core's whole head.
    WholeHead,
    TakeoverWait,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub(super) attacker: Attacker,
    pub(super) mode: Mode,
    pub(super) leases: Leases,
    pub(super) witnessing: Witnessing,
    /// The VMs lie in the store's own memory, so a replay brings back one that has ended.
    pub(super) is_in_process: bool,
    pub(super) without: &'static [Without],

    pub(super) writes: u8,
    /// How often a long time passes.
    pub(super) idles: u8,
    /// How often a head that has arrived is confirmed again at another time.
    pub(super) repeats: u8,
    /// Whether the counter may be reset, once.
    pub(super) resets: bool,
    /// How far two cores' counters are apart.
    pub(super) skew: Ticks,
    /// The rate of each holder's counter. A second holder takes over at any time, and the first
    /// runs on. With a witness it starts a new line, and otherwise it goes on with the living VM.
    pub(super) rates: &'static [u64],
}

impl Setting {
    /// One holder with no lease and no witness.
    pub(super) const fn new(attacker: Attacker, mode: Mode) -> Self {
        Self {
            attacker,
            mode,
            leases: Leases::Off,
            witnessing: Witnessing::None,
            is_in_process: false,
            without: &[],
            writes: 3,
            idles: 0,
            repeats: 0,
            resets: false,
            skew: 0,
            rates: &[1],
        }
    }

    pub(super) fn lacks(&self, defence: Without) -> bool {
        self.without.contains(&defence)
    }

    pub(super) fn is_witnessed(&self) -> bool {
        self.witnessing != Witnessing::None
    }

    pub(super) fn counter(&self, holder: usize) -> Counter {
        let (rate, skew) = (self.rates[holder], self.skew);
        Counter { rate, skew }
    }
}

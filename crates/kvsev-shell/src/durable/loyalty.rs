//! Keeps a store with the witness or the daemon that it last ran with.
//!
//! Two copies that each had an anchor of their own would both go on, and give old values.

use std::time::Duration;

use kvsev_core::lease::Leases;
use kvsev_core::open::Authority;

use crate::auth_vms::LineTerms;
use crate::disk::Replay;
use crate::error::OpenError;
use crate::witness::Reading;

/// What a holder had by default in the release whose files do not say.
const UNRECORDED_INTERVAL: Duration = Duration::from_secs(3);

/// The anchors that an opening comes with.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) witness: Option<Reading>,
    pub(super) daemon: Option<[u8; 32]>,
    /// The best leases that its clock is good for.
    pub(super) clock_worth: Leases,
}

impl Offer {
    /// What the next line records. Beside a witness, any daemon will do.
    pub(super) fn name(&self) -> Option<[u8; 32]> {
        self.witness.map_or(self.daemon, |witness| witness.register)
    }

    pub(super) fn witnessed_leases(&self) -> Leases {
        self.witness.map_or(Leases::Off, |witness| witness.leases)
    }

    /// The longest leases that an earlier holder may have out. A daemon's need not be in these files.
    pub(super) fn earlier_leases(&self, replay: &Replay) -> Leases {
        let at_daemon = self.daemon.map_or(Leases::Off, |_| Leases::Local);
        at_daemon.max(self.witnessed_leases()).max(replay.leases())
    }

    /// The line of a `living` Auth VM shows that the daemon is the store's, whatever its name.
    pub(super) fn check(
        &self,
        replay: &Replay,
        living: Option<&LineTerms>,
    ) -> Result<(), OpenError> {
        // A creation that was cut short has no data to lose.
        for (at, stage) in (replay.stages().enumerate()).filter(|_| replay.sealed.is_some()) {
            self.check_line(&stage.line, at == 0, living.is_some())?;
        }
        // Any trusted counter outwaits a daemon's other client. A witness's may be on another machine.
        let of_daemon = living.map_or(Leases::Off, |line| line.leases().min(Leases::Local));
        let can_wait = self.clock_worth >= of_daemon.max(self.witnessed_leases());
        can_wait.then_some(()).ok_or(OpenError::NoTrustedClock)
    }

    fn check_line(&self, line: &LineTerms, is_sealed: bool, lives: bool) -> Result<(), OpenError> {
        let is_named = |name| line.ties().anchor().is_none_or(|own| name == Some(own));
        let (is_own, anchor) = match self.witness {
            _ if !line.is_witnessed() => (lives || is_named(self.daemon), Authority::AuthVm),
            None => return Err(OpenError::NoWitness),
            Some(Reading { head, register, .. }) => {
                // A line is sealed only after its swap, so its own witness holds some head.
                let is_in_use = head.is_some() || !is_sealed || line.ties().is_restored();
                (is_named(register) && is_in_use, Authority::Witness)
            }
        };
        is_own.then_some(()).ok_or(OpenError::OtherAnchor(anchor))
    }
}

/// For how long, after the witness has moved on, an earlier holder may still answer on its last word.
pub(super) fn longest_interval(replay: &Replay, own_interval: Duration) -> Duration {
    let unknown = UNRECORDED_INTERVAL.max(own_interval);
    let Some(sealed) = replay.sealed.as_ref().filter(|s| s.line.is_witnessed()) else {
        return unknown;
    };
    let ties = sealed.line.ties();
    let last = ties.interval().unwrap_or(unknown);
    // A holder that has written had first waited out those before it.
    match replay.earlier.0.back() {
        Some(before) if before.line() == sealed.head.line() => last,
        _ => last.max(ties.inherited()),
    }
}

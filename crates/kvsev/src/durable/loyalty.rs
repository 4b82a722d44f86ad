//! Keeps a store with the witness or the daemon that it last ran with.
//!
//! Two copies that each had an anchor of their own would both go on, and give old values.

use std::time::Duration;

use kvsev_core::lease::Leases;
use kvsev_core::open::Authority;

use crate::anchor::LineTerms;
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

    /// The line of a `living` Auth VM shows that the daemon is the store's, whatever its name.
    pub(super) fn check(
        &self,
        replay: &Replay,
        living: Option<&LineTerms>,
    ) -> Result<(), OpenError> {
        let sealed = replay.sealed.iter().map(|stage| (&stage.line, true));
        let unmarked = replay.unmarked.iter().map(|u| (&u.stage.line, false));
        // A creation that was cut short has no data to lose.
        let unmarked = unmarked.filter(|_| replay.sealed.is_some());
        let check = |(line, is_sealed)| self.check_line(line, is_sealed, living.is_some());
        sealed.chain(unmarked).try_for_each(check)?;
        // Any trusted counter outwaits a daemon's other client. A witness's may be on another machine.
        let of_daemon = living
            .map_or(Leases::Off, LineTerms::leases)
            .min(Leases::Local);
        let can_wait = self.clock_worth >= of_daemon.max(self.witnessed_leases());
        can_wait.then_some(()).ok_or(OpenError::NoTrustedClock)
    }

    fn check_line(
        &self,
        line: &LineTerms,
        is_sealed: bool,
        has_auth_vm: bool,
    ) -> Result<(), OpenError> {
        let is_named = |name| line.ties().anchor().is_none_or(|own| name == Some(own));
        if !line.is_witnessed() {
            let is_own = has_auth_vm || is_named(self.daemon);
            return is_own
                .then_some(())
                .ok_or(OpenError::OtherAnchor(Authority::AuthVm));
        }
        let witness = self.witness.ok_or(OpenError::NoWitness)?;
        // A line is sealed only after its swap, so its own witness holds some head.
        let may_be_empty = !is_sealed || line.ties().is_restored();
        let is_own = is_named(witness.register) && (witness.head.is_some() || may_be_empty);
        is_own
            .then_some(())
            .ok_or(OpenError::OtherAnchor(Authority::Witness))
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
    match replay.earlier.back() {
        Some(before) if before.line() == sealed.head.line() => last,
        _ => last.max(ties.inherited()),
    }
}

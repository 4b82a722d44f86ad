//! The Auth VM's end of the protocol.
//!
//! ```text
//! first:     boot -> AWAITING_OWNER       --Start----> HOLDING --Handover--> RETIRED
//! successor: boot -> AWAITING_PREDECESSOR --Install--> HOLDING --Handover--> RETIRED
//! ```
//!
//! A request that is repeated gets the same answer, and changes nothing.

mod boot;
mod checks;
#[cfg(feature = "danger-weaken")]
pub mod danger;
mod requests;
mod seal;
mod sp;
mod state;

use snp_payload::{Launch, MAX_MESSAGE, Payload, SpPort};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use self::checks::{All, Checks};
use self::state::{Phase, Stored};
use crate::message::{Confirm, Handover, Inquire, Install, Message, Refusal, Refused, Sign, Start};

type Reply = [u8; MAX_MESSAGE];

/// The program in an Auth VM. Any bytes are a valid value of it, so it can lie in hostile memory.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct AuthVm(Stored);

impl AuthVm {
    /// A VM that has not booted.
    pub fn new() -> Self {
        Self::new_zeroed()
    }

    fn boot_with(
        &mut self,
        checks: impl Checks,
        launch: Launch<'_>,
        sp: &mut dyn SpPort,
        greeting: &mut Reply,
    ) -> usize {
        match boot::boot(checks, launch, sp, greeting) {
            Ok((state, len)) => {
                self.0.save(&state);
                len
            }
            Err(reason) => refuse(reason, greeting),
        }
    }

    fn handle_with(
        &mut self,
        checks: impl Checks,
        request: &[u8],
        sp: &mut dyn SpPort,
        reply: &mut Reply,
    ) -> usize {
        self.answer(checks, request, sp, reply)
            .unwrap_or_else(|reason| refuse(reason, reply))
    }

    fn answer(
        &mut self,
        checks: impl Checks,
        request: &[u8],
        sp: &mut dyn SpPort,
        reply: &mut Reply,
    ) -> Result<usize, Refusal> {
        // Every read waits for this, so it checks only the part of the state that it uses.
        if let Some(Confirm { challenge }) = Message::parse(request) {
            let confirmed = self.0.unchecked().confirm(checks, &challenge)?;
            return Ok(confirmed.write(reply));
        }

        let mut state = self.0.load(checks)?;
        let len = match request.first() {
            Some(&Start::KIND) => state.start(checks, &parse(request)?)?.write(reply),
            Some(&Sign::KIND) => state.sign(&parse(request)?)?.write(reply),
            Some(&Install::KIND) => {
                let outcome = state.install(checks, &parse(request)?, sp);
                // A refusal may have used up a sequence number.
                self.0.save(&state);
                return Ok(outcome?.write(reply));
            }
            Some(&(Handover::KIND | Inquire::KIND)) if state.phase == Phase::RETIRED => {
                state.handed_over.write(reply)
            }
            Some(&Inquire::KIND) => state.inquire(&parse(request)?)?.write(reply),
            Some(&Handover::KIND) => match state.hand_over(checks, &parse(request)?)? {
                Ok(handed_over) => handed_over.write(reply),
                Err(declined) => declined.write(reply),
            },
            _ => return Err(Refusal::Malformed),
        };
        self.0.save(&state);
        Ok(len)
    }
}

fn parse<M: Message>(request: &[u8]) -> Result<M, Refusal> {
    M::parse(request).ok_or(Refusal::Malformed)
}

fn refuse(reason: Refusal, reply: &mut Reply) -> usize {
    Refused {
        reason: reason as u8,
    }
    .write(reply)
}

impl Payload for AuthVm {
    fn boot(&mut self, launch: Launch<'_>, sp: &mut dyn SpPort, greeting: &mut Reply) -> usize {
        self.boot_with(All, launch, sp, greeting)
    }

    fn handle(&mut self, request: &[u8], sp: &mut dyn SpPort, reply: &mut Reply) -> usize {
        self.handle_with(All, request, sp, reply)
    }
}

impl Default for AuthVm {
    fn default() -> Self {
        Self::new()
    }
}

impl core::fmt::Debug for AuthVm {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("AuthVm").finish_non_exhaustive()
    }
}

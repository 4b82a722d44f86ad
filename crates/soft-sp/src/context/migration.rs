//! What a migration agent can do: MSG_EXPORT_REQ and MSG_IMPORT_REQ, as calls instead of messages.

use std::fmt;

use snp_abi::policy::GuestPolicy;

use super::{Context, Guest, GuestState, Identity};
use crate::crypto::random;
use crate::swap::Swap;
use crate::{Status, require, timing};

/// A guest's context, as its migration agent receives it: in the clear, and unsigned.
///
/// The agent can read and change the fields. AMD's published firmware imports whatever it is given,
/// and so does this model. Only REPORT_ID_MA shows afterwards that an agent was involved.
#[derive(Clone)]
pub struct ExportedGuest {
    /// The guest's policy.
    pub policy: GuestPolicy,
    /// The guest's launch digest.
    pub measurement: [u8; 48],
    /// The guest's HOST_DATA.
    pub host_data: [u8; 32],
    /// The guest's message keys.
    pub vmpck: [[u8; 32]; 4],
    /// For each VMPCK, the number of the last response.
    pub message_counts: [u64; 4],
    identity: Identity,
    swap: Swap,
}

impl Context {
    /// MSG_EXPORT_REQ: as the running migration agent of `guest`, takes its context and decommissions it.
    ///
    /// [Swap out](crate::Vm::swap_out) the guest's pages first, since its memory key ends here.
    pub fn export(&self, guest: &Self) -> Result<ExportedGuest, Status> {
        let agent_id = self.act_on(guest)?;
        let agent_of_guest = guest.guest_in(GuestState::Running)?.identity.agent;
        require(agent_of_guest == Some(agent_id), Status::InvalidGuest)?;
        let Guest {
            identity,
            message_counts,
            swap,
            ..
        } = *guest.end()?.ok_or(Status::InvalidGuestState)?;
        Ok(ExportedGuest {
            policy: identity.policy,
            measurement: identity.measurement,
            host_data: identity.host_data,
            vmpck: identity.vmpck.each_ref().map(|key| **key),
            message_counts,
            identity,
            swap,
        })
    }

    /// MSG_IMPORT_REQ: as a running guest, fills the empty context `target` and becomes its migration agent.
    ///
    /// The new guest has a new REPORT_ID and a new memory key, and needs an ASID. Nothing stops an
    /// agent from importing twice, which clones the guest.
    pub fn import(&self, exported: &ExportedGuest, target: &mut Self) -> Result<(), Status> {
        let agent_id = self.act_on(target)?;
        require(
            target.state()? == GuestState::Init,
            Status::InvalidGuestState,
        )?;
        let identity = Identity {
            policy: exported.policy,
            measurement: exported.measurement,
            host_data: exported.host_data,
            vmpck: exported.vmpck.map(Into::into),
            report_id: random(),
            agent: Some(agent_id),
            ..exported.identity.clone()
        };
        target.install(Guest {
            running: true,
            swap: exported.swap.clone(),
            message_counts: exported.message_counts,
            ..Guest::new(identity)
        });
        Ok(())
    }

    /// Returns this guest's REPORT_ID, if it can send a message about `other`.
    fn act_on(&self, other: &Self) -> Result<[u8; 32], Status> {
        self.platform().queue.run(timing::OTHER);
        let own_id = self.guest_in(GuestState::Running)?.identity.report_id;
        require(
            std::sync::Arc::ptr_eq(self.platform(), other.platform()),
            Status::InvalidGuest,
        )?;
        Ok(own_id)
    }
}

impl fmt::Debug for ExportedGuest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExportedGuest")
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

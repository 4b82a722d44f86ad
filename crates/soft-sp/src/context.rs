//! A guest's context: what the firmware keeps for it, from creation to decommission.

mod derived_key;
mod id_block;
mod launch;
mod migration;
mod opened;
mod report;
mod request;

use std::fmt;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use snp_abi::policy::GuestPolicy;
use snp_abi::tcb::Tcb;

use self::id_block::Owner;
pub use self::launch::HashedPage;
pub use self::migration::ExportedGuest;
use crate::crypto::{Secret, random};
use crate::platform::Platform;
use crate::swap::Swap;
use crate::{Status, require, timing};

/// Where a guest is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuestState {
    /// The context is empty.
    Init,
    /// Pages are being added and measured.
    Launch,
    /// The launch is over, and the guest can run.
    Running,
}

/// One guest's context in a [`SoftSp`](crate::SoftSp). Dropping it decommissions the guest.
///
/// Each command fails with the status that AMD's firmware would give, and then changes nothing.
/// After the guest is decommissioned, all fail with [`Status::InvalidGuest`].
pub struct Context {
    platform: Arc<Platform>,
    stage: Mutex<Stage>,
}

enum Stage {
    Init,
    Started(Box<Guest>),
    Decommissioned,
}

/// A guest in the `Launch` or `Running` state.
pub(crate) struct Guest {
    running: bool,
    asid: Option<u16>,
    /// It never leaves this context, even when the guest migrates.
    pub(crate) memory_key: Secret<64>,
    pub(crate) swap: Swap,
    pub(crate) identity: Identity,
    /// For each VMPCK, the number of the last response.
    message_counts: [u64; 4],
}

/// What reports and derived keys are made from.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) policy: GuestPolicy,
    measurement: [u8; 48],
    host_data: [u8; 32],
    owner: Owner,
    report_id: [u8; 32],
    /// The migration agent's REPORT_ID.
    agent: Option<[u8; 32]>,
    launch_tcb: Tcb,
    vmpck: [Secret<32>; 4],
    vmrk: Secret<32>,
}

impl Context {
    pub(crate) fn new(platform: Arc<Platform>) -> Self {
        Self {
            platform,
            stage: Mutex::new(Stage::Init),
        }
    }

    pub(crate) fn platform(&self) -> &Arc<Platform> {
        &self.platform
    }

    /// Locks the guest, if its launch has started.
    pub(crate) fn guest(&self) -> Result<MappedMutexGuard<'_, Guest>, Status> {
        MutexGuard::try_map(self.stage.lock(), |stage| match stage {
            Stage::Started(guest) => Some(&mut **guest),
            Stage::Init | Stage::Decommissioned => None,
        })
        .map_err(|stage| match *stage {
            Stage::Decommissioned => Status::InvalidGuest,
            Stage::Init | Stage::Started(_) => Status::InvalidGuestState,
        })
    }

    /// Locks the guest, if it is in `state`.
    pub(crate) fn guest_in(
        &self,
        state: GuestState,
    ) -> Result<MappedMutexGuard<'_, Guest>, Status> {
        let guest = self.guest()?;
        require(guest.state() == state, Status::InvalidGuestState)?;
        Ok(guest)
    }

    /// Puts a guest into this context, which the caller has found empty.
    fn install(&mut self, guest: Guest) {
        self.platform()
            .report_ids
            .lock()
            .insert(guest.identity.report_id);
        *self.stage.get_mut() = Stage::Started(Box::new(guest));
    }

    /// The guest's state, as in SNP_GUEST_STATUS.
    pub fn state(&self) -> Result<GuestState, Status> {
        match &*self.stage.lock() {
            Stage::Init => Ok(GuestState::Init),
            Stage::Started(guest) => Ok(guest.state()),
            Stage::Decommissioned => Err(Status::InvalidGuest),
        }
    }

    /// SNP_ACTIVATE: binds the guest's memory key to `asid`.
    pub fn activate(&mut self, asid: u16) -> Result<(), Status> {
        self.bind(Some(asid)).map(drop)
    }

    /// Activates the guest with a free ASID and returns it, flushing first if it must, as KVM does.
    ///
    /// Fails with [`Status::ResourceLimit`] when every ASID is in use.
    pub fn activate_any(&mut self) -> Result<u16, Status> {
        self.bind(None)
    }

    fn bind(&mut self, asid: Option<u16>) -> Result<u16, Status> {
        let platform = self.platform();
        platform.queue.run(timing::OTHER);
        let mut guest = self.guest()?;
        require(guest.asid.is_none(), Status::Active)?;
        // Pages that an earlier guest validated would otherwise pass for the new guest's.
        let ram = platform.ram.lock();
        let mut asids = platform.asids.lock();
        let asid = match asid {
            Some(asid) if ram.has_pages_of(asid) => return Err(Status::InvalidConfig),
            Some(asid) => asid,
            None => asids.find(|asid| !ram.has_pages_of(asid))?,
        };
        asids.claim(asid)?;
        guest.asid = Some(asid);
        Ok(asid)
    }

    /// SNP_DECOMMISSION: destroys the guest's keys, so that it can never run again.
    pub fn decommission(&self) -> Result<(), Status> {
        self.platform().queue.run(timing::OTHER);
        self.end().map(drop)
    }

    /// Empties the context for good, and returns what it held.
    fn end(&self) -> Result<Option<Box<Guest>>, Status> {
        // The lock is held to the end, so that no caller sees the guest half gone.
        let mut stage = self.stage.lock();
        let guest = match std::mem::replace(&mut *stage, Stage::Decommissioned) {
            Stage::Decommissioned => return Err(Status::InvalidGuest),
            Stage::Init => return Ok(None),
            Stage::Started(guest) => guest,
        };
        let platform = self.platform();
        if let Some(asid) = guest.asid {
            platform.asids.lock().release(asid, guest.running);
        }
        platform.report_ids.lock().remove(&guest.identity.report_id);
        Ok(Some(guest))
    }
}

impl Guest {
    fn new(identity: Identity) -> Self {
        Self {
            running: false,
            asid: None,
            memory_key: random().into(),
            swap: Swap::new(),
            identity,
            message_counts: [0; 4],
        }
    }

    fn state(&self) -> GuestState {
        if self.running {
            GuestState::Running
        } else {
            GuestState::Launch
        }
    }

    pub(crate) fn active_asid(&self) -> Result<u16, Status> {
        self.asid.ok_or(Status::Inactive)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The only failure is that the guest is gone already.
        let _ = self.end();
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("state", &self.state().ok())
            .finish_non_exhaustive()
    }
}

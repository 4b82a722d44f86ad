//! The firmware's commands on one page of a guest.

use parking_lot::{MappedMutexGuard, MutexGuard};
use snp_abi::PAGE_SIZE;
use snp_abi::launch::PageType;
use snp_abi::policy::GuestPolicy;

use super::{Vm, page_status};
use crate::context::Guest;
use crate::memory::{Cipher, Ram, Span, check_page_address};
use crate::{RmpEntry, Status, require, timing};

/// A guest's page, locked for the length of a command.
pub(super) struct LockedPage<'a> {
    pub(super) guest: MappedMutexGuard<'a, Guest>,
    pub(super) entry: RmpEntry,
    ram: MutexGuard<'a, Ram>,
    span: Span,
}

impl LockedPage<'_> {
    /// Goes on to another page of the same guest, with both locks still held.
    pub(super) fn turn_to(
        &mut self,
        spa: u64,
        accepts: impl FnOnce(RmpEntry) -> bool,
    ) -> Result<(), Status> {
        check_page_address(spa).map_err(page_status)?;
        self.entry = entry_at(&self.ram, &self.guest, spa, accepts)?;
        self.span = Span::whole_page(spa);
        Ok(())
    }

    pub(super) fn decrypt(&self) -> [u8; PAGE_SIZE] {
        let mut contents = [0; PAGE_SIZE];
        self.ram.read(
            &self.span,
            Some(&Cipher::new(&self.guest.memory_key)),
            &mut contents,
        );
        contents
    }

    pub(super) fn encrypt(&mut self, contents: &[u8; PAGE_SIZE]) {
        self.ram.write(
            &self.span,
            Some(&Cipher::new(&self.guest.memory_key)),
            contents,
        );
    }

    pub(super) fn set_entry(&mut self, entry: RmpEntry) {
        self.ram.rmp.insert(self.span.page, entry);
    }

    pub(super) fn policy_has(&self, flag: GuestPolicy) -> bool {
        self.guest.identity.policy.contains(flag)
    }
}

fn entry_at(
    ram: &Ram,
    guest: &Guest,
    spa: u64,
    accepts: impl FnOnce(RmpEntry) -> bool,
) -> Result<RmpEntry, Status> {
    let entry = ram.rmp.get(&spa).copied().filter(|&entry| accepts(entry));
    let entry = entry.ok_or(Status::InvalidPageState)?;
    require(entry.asid == guest.active_asid()?, Status::InvalidPageOwner)?;
    Ok(entry)
}

pub(super) fn is_pre_guest(entry: RmpEntry) -> bool {
    entry.immutable && !entry.validated
}

/// What the host asks of the firmware.
impl Vm {
    /// SNP_LAUNCH_UPDATE: measures the Pre-Guest page at `spa`, encrypts it in place and validates it.
    pub fn launch_update(&mut self, page_type: PageType, spa: u64) -> Result<(), Status> {
        self.context.platform().queue.run(timing::PAGE);
        let mut contents = [0; PAGE_SIZE];
        let entry = {
            let page = self.lock_page(spa, is_pre_guest)?;
            page.ram.read(&page.span, None, &mut contents);
            page.entry
        };
        self.context.measure(page_type, entry.gpa, &mut contents)?;
        // The guest gets the copy that was measured, at the address that was measured.
        let mut page = self.lock_page(spa, |now| now == entry)?;
        page.encrypt(&contents);
        page.set_entry(RmpEntry {
            validated: true,
            immutable: false,
            ..entry
        });
        Ok(())
    }

    /// SNP_DBG_DECRYPT: reads the guest's page at `spa` in the clear, if its policy has DEBUG.
    pub fn debug_decrypt(&self, spa: u64) -> Result<[u8; PAGE_SIZE], Status> {
        self.context.platform().queue.run(timing::PAGE);
        let page = self.lock_page(spa, |_| true)?;
        require(page.policy_has(GuestPolicy::DEBUG), Status::PolicyFailure)?;
        Ok(page.decrypt())
    }

    /// SNP_DBG_ENCRYPT: overwrites the guest's immutable page at `spa`, if its policy has DEBUG.
    pub fn debug_encrypt(&self, spa: u64, contents: &[u8; PAGE_SIZE]) -> Result<(), Status> {
        self.context.platform().queue.run(timing::PAGE);
        let mut page = self.lock_page(spa, |entry| entry.immutable)?;
        require(page.policy_has(GuestPolicy::DEBUG), Status::PolicyFailure)?;
        page.encrypt(contents);
        Ok(())
    }

    /// Locks the page at `spa`, if it is this guest's and the command `accepts` its state.
    pub(super) fn lock_page(
        &self,
        spa: u64,
        accepts: impl FnOnce(RmpEntry) -> bool,
    ) -> Result<LockedPage<'_>, Status> {
        check_page_address(spa).map_err(page_status)?;
        let guest = self.context.guest()?;
        let ram = self.context.platform().ram.lock();
        let entry = entry_at(&ram, &guest, spa, accepts)?;
        Ok(LockedPage {
            guest,
            entry,
            ram,
            span: Span::whole_page(spa),
        })
    }
}

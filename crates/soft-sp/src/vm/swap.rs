//! The commands that PAGE_SWAP_DISABLE forbids: moving a page, and swapping it out and in.
//!
//! A page outside memory is under a key that follows the guest when it migrates.

use ring::aead::Aad;
use snp_abi::PAGE_SIZE;
use snp_abi::policy::GuestPolicy;

use super::Vm;
use super::firmware::{LockedPage, is_pre_guest};
use crate::swap::Metadata;
use crate::{RmpEntry, Status, require, timing};

/// A page that was swapped out. It can be swapped in once, or once into each clone of its guest.
#[derive(Clone, Debug)]
pub struct SwappedPage {
    /// What the host stores.
    pub ciphertext: Box<[u8; PAGE_SIZE]>,
    serial: u64,
}

/// Relocation. Swapping also carries a guest's memory when it migrates.
impl Vm {
    /// SNP_PAGE_MOVE: encrypts the immutable page at `source` anew, into the Pre-Guest page at
    /// `destination`, which takes over its guest address and its validation.
    ///
    /// The source is left Guest-Invalid, and is not erased. Neither page stays immutable.
    pub fn page_move(&self, source: u64, destination: u64) -> Result<(), Status> {
        let mut page = self.lock_to_relocate(source, |entry| entry.immutable)?;
        let contents = page.decrypt();
        let moved = RmpEntry {
            immutable: false,
            ..page.entry
        };
        page.turn_to(destination, is_pre_guest)?;
        page.encrypt(&contents);
        page.set_entry(moved);
        page.turn_to(source, |_| true)?;
        page.set_entry(RmpEntry {
            validated: false,
            ..moved
        });
        Ok(())
    }

    /// SNP_SWAP_OUT: takes the immutable page at `spa` out of the guest, and leaves it Pre-Guest.
    pub fn swap_out(&self, spa: u64) -> Result<SwappedPage, Status> {
        let mut page = self.lock_to_relocate(spa, |entry| entry.immutable)?;
        let mut ciphertext = Box::new(page.decrypt());
        let RmpEntry { gpa, validated, .. } = page.entry;
        let swap = &mut page.guest.swap;
        let serial = swap.next_serial;
        let (key, nonce) = swap.key_and_nonce(serial);
        let tag = key
            .seal_in_place_separate_tag(nonce, Aad::empty(), &mut *ciphertext)
            .expect("a page is not too long for GCM");
        swap.next_serial += 1;
        swap.metadata.insert(
            serial,
            Metadata {
                gpa,
                validated,
                tag,
            },
        );
        page.set_entry(RmpEntry {
            validated: false,
            ..page.entry
        });
        Ok(SwappedPage { ciphertext, serial })
    }

    /// SNP_SWAP_IN: restores a page, with its address, to the Pre-Guest page at `spa`.
    ///
    /// The page stays immutable until [`Memory::page_reclaim`](crate::Memory::page_reclaim).
    pub fn swap_in(&self, swapped: &SwappedPage, spa: u64) -> Result<(), Status> {
        let mut page = self.lock_to_relocate(spa, is_pre_guest)?;
        let swap = &mut page.guest.swap;
        let Metadata {
            gpa,
            validated,
            tag,
        } = *swap
            .metadata
            .get(&swapped.serial)
            .ok_or(Status::InvalidMetadataEntry)?;
        let mut contents = *swapped.ciphertext;
        let (key, nonce) = swap.key_and_nonce(swapped.serial);
        key.open_in_place_separate_tag(nonce, Aad::empty(), tag, &mut contents, 0..)
            .map_err(|_| Status::BadMeasurement)?;
        swap.metadata.remove(&swapped.serial);
        page.encrypt(&contents);
        page.set_entry(RmpEntry {
            gpa,
            validated,
            ..page.entry
        });
        Ok(())
    }

    fn lock_to_relocate(
        &self,
        spa: u64,
        accepts: impl FnOnce(RmpEntry) -> bool,
    ) -> Result<LockedPage<'_>, Status> {
        self.context.platform().queue.run(timing::PAGE);
        let page = self.lock_page(spa, accepts)?;
        let is_forbidden = page.policy_has(GuestPolicy::PAGE_SWAP_DISABLE);
        require(!is_forbidden, Status::PolicyFailure)?;
        Ok(page)
    }
}

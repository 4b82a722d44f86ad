//! A machine's memory, as the host and someone on the memory bus reach it.

mod cipher;
mod ram;
mod rmp;

use std::sync::Arc;

use parking_lot::MutexGuard;
use snp_abi::policy::PlatformInfo;

pub(crate) use self::cipher::Cipher;
pub(crate) use self::ram::{Ram, Span, check_page_address};
pub use self::rmp::{Fault, PageOwner, RmpEntry};
use crate::platform::Platform;
use crate::{Status, require, timing};

/// A machine's memory, by system physical address (`spa`). Clones are handles to the same memory.
///
/// Every address below 2^52 exists. A page takes room once it is written, for as long as the machine lives.
#[derive(Clone, Debug)]
pub struct Memory(Arc<Platform>);

impl Memory {
    /// The length of a cache line, which is what one write on the bus carries.
    pub const LINE_LEN: usize = ram::LINE;

    pub(crate) fn new(platform: Arc<Platform>) -> Self {
        Self(platform)
    }

    fn ram(&self) -> MutexGuard<'_, Ram> {
        self.0.ram.lock()
    }

    /// Reads as the host. A guest's page reads as ciphertext, or as ones under ciphertext hiding.
    pub fn host_read(&self, spa: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        let hiding = self
            .0
            .config
            .platform_info
            .contains(PlatformInfo::CIPHERTEXT_HIDING_EN);
        let ram = self.ram();
        for span in Span::split(spa, buffer.len())? {
            if hiding && ram.rmp.contains_key(&span.page) {
                buffer[span.buffer].fill(0xff);
            } else {
                ram.read(&span, None, buffer);
            }
        }
        Ok(())
    }

    /// Writes as the host, which may not write to a guest's page.
    pub fn host_write(&self, spa: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.ram()
            .write_unassigned(&Span::split(spa, bytes.len())?, bytes)
    }

    /// Reads what the memory chips hold, below the RMP, as an interposer does.
    pub fn bus_read(&self, spa: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        let ram = self.ram();
        for span in Span::split(spa, buffer.len())? {
            ram.read(&span, None, buffer);
        }
        Ok(())
    }

    /// Changes what the memory chips hold, below the RMP. Neither the host nor a guest is told.
    pub fn bus_write(&self, spa: u64, bytes: &[u8]) -> Result<(), Fault> {
        let mut ram = self.ram();
        for span in Span::split(spa, bytes.len())? {
            ram.store(&span, None, bytes);
        }
        Ok(())
    }

    /// From now on, drops each write to a [line](Self::LINE_LEN) that has any of these bytes, as the
    /// DDRop interposer does. The line keeps what it held, and the writer is not told.
    ///
    /// That goes for guests, the host and the firmware alike, but not for [`bus_write`](Self::bus_write).
    pub fn bus_drop_writes(&self, spa: u64, len: usize) -> Result<(), Fault> {
        let (end, line) = (ram::end_of(spa, len)?, Self::LINE_LEN as u64);
        if len > 0 {
            (self.ram().deaf).push(spa - spa % line..end.next_multiple_of(line));
        }
        Ok(())
    }

    /// Lets all writes through again, and returns how many lines were dropped meanwhile.
    pub fn bus_pass_writes(&self) -> u64 {
        let mut ram = self.ram();
        ram.deaf.clear();
        std::mem::take(&mut ram.dropped)
    }

    /// The RMP's entry for the page at `spa`, or `None` if the page is the host's.
    pub fn rmp_entry(&self, spa: u64) -> Result<Option<RmpEntry>, Fault> {
        check_page_address(spa)?;
        Ok(self.ram().rmp.get(&spa).copied())
    }

    /// RMPUPDATE: gives the page at `spa` to `owner`.
    ///
    /// The page stays validated only if it keeps both its guest and its address.
    pub fn rmp_update(&self, spa: u64, owner: PageOwner) -> Result<(), Fault> {
        check_page_address(spa)?;
        let mut ram = self.ram();
        let old = ram.rmp.get(&spa).copied();
        require(
            !old.is_some_and(|old| old.immutable),
            Fault::Immutable { spa },
        )?;
        match owner {
            PageOwner::Host => ram.rmp.remove(&spa),
            PageOwner::Guest {
                asid,
                gpa,
                immutable,
            } => {
                check_page_address(gpa)?;
                require(
                    (1..=self.0.config.asids).contains(&asid),
                    Fault::BadAsid { asid },
                )?;
                let validated =
                    old.is_some_and(|old| old.validated && old.asid == asid && old.gpa == gpa);
                ram.rmp.insert(
                    spa,
                    RmpEntry {
                        asid,
                        gpa,
                        validated,
                        immutable,
                    },
                )
            }
        };
        Ok(())
    }

    /// SNP_PAGE_RECLAIM: has the firmware let go of an immutable page.
    pub fn page_reclaim(&self, spa: u64) -> Result<(), Status> {
        self.0.queue.run(timing::OTHER);
        check_page_address(spa).map_err(|_| Status::InvalidAddress)?;
        if let Some(entry) = self.ram().rmp.get_mut(&spa) {
            entry.immutable = false;
        }
        Ok(())
    }
}

//! What the guest does, and the checks that the processor makes on it.

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::Vm;
use crate::context::Guest;
use crate::memory::{Cipher, Ram, Span};
use crate::{Fault, GuestState, RmpEntry, require};

/// What the guest does. An access may have any length and alignment, and is all or nothing.
impl Vm {
    /// Reads private memory.
    pub fn read(&self, gpa: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        let (guest, mut ram) = self.enter()?;
        let cipher = Cipher::new(&guest.memory_key);
        for span in self.private_spans(&mut ram, gpa, buffer.len())? {
            ram.read(&span, Some(&cipher), buffer);
        }
        Ok(())
    }

    /// Writes private memory.
    pub fn write(&self, gpa: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (guest, mut ram) = self.enter()?;
        let cipher = Cipher::new(&guest.memory_key);
        for span in self.private_spans(&mut ram, gpa, bytes.len())? {
            ram.write(&span, Some(&cipher), bytes);
        }
        Ok(())
    }

    /// Reads with the C-bit clear, and so sees what the host would.
    pub fn read_shared(&self, gpa: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        drop(self.enter()?);
        for span in self.shared_spans(gpa, buffer.len())? {
            self.memory
                .host_read(span.address(), &mut buffer[span.buffer])?;
        }
        Ok(())
    }

    /// Writes with the C-bit clear, to pages that must be the host's.
    pub fn write_shared(&self, gpa: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (_guest, mut ram) = self.enter()?;
        ram.write_unassigned(&self.shared_spans(gpa, bytes.len())?, bytes)
    }

    /// PVALIDATE: accepts the page at `gpa`, or gives it up. Returns whether that changed anything.
    ///
    /// A guest that validates one address twice lets the host switch between the two pages.
    pub fn pvalidate(&self, gpa: u64, validated: bool) -> Result<bool, Fault> {
        let (_guest, mut ram) = self.enter()?;
        let entry = self.own_entry(&mut ram, gpa, self.translate(gpa)?)?;
        Ok(std::mem::replace(&mut entry.validated, validated) != validated)
    }

    fn enter(&self) -> Result<(MappedMutexGuard<'_, Guest>, MutexGuard<'_, Ram>), Fault> {
        let guest = self
            .context
            .guest_in(GuestState::Running)
            .map_err(|_| Fault::NotRunning)?;
        require(guest.active_asid() == Ok(self.asid), Fault::NotRunning)?;
        Ok((guest, self.context.platform().ram.lock()))
    }

    fn shared_spans(&self, gpa: u64, len: usize) -> Result<Vec<Span>, Fault> {
        let mut spans = Span::split(gpa, len)?;
        for span in &mut spans {
            span.page = self.translate(span.page)?;
        }
        Ok(spans)
    }

    fn private_spans(&self, ram: &mut Ram, gpa: u64, len: usize) -> Result<Vec<Span>, Fault> {
        let mut spans = Span::split(gpa, len)?;
        for span in &mut spans {
            let gpa = span.page;
            span.page = self.translate(gpa)?;
            require(
                self.own_entry(ram, gpa, span.page)?.validated,
                Fault::NotValidated { gpa },
            )?;
        }
        Ok(spans)
    }

    /// The RMP check: the page must be this guest's, at this address, and not in the firmware's hands.
    fn own_entry<'a>(
        &self,
        ram: &'a mut Ram,
        gpa: u64,
        spa: u64,
    ) -> Result<&'a mut RmpEntry, Fault> {
        ram.rmp
            .get_mut(&spa)
            .filter(|entry| entry.asid == self.asid && entry.gpa == gpa && !entry.immutable)
            .ok_or(Fault::RmpViolation { spa })
    }
}

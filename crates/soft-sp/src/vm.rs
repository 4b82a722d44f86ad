//! A guest whose memory lies in the model, and the host's page table for it.

mod access;
mod firmware;
mod swap;

use std::collections::BTreeMap;
use std::sync::Arc;

use snp_abi::PAGE_SIZE;
use snp_abi::launch::PageType;

pub use self::swap::SwappedPage;
use crate::memory::check_page_address;
use crate::{Context, Fault, Memory, PageOwner, Status};

/// A guest with encrypted memory, behind a nested page table and the RMP.
///
/// No code runs in it. The test plays both the host and the guest, through separate methods.
/// Dropping it decommissions the guest and returns its pages to the host, still full of ciphertext.
///
/// ```
/// use snp_abi::launch::PageType;
/// use snp_abi::policy::GuestPolicy;
/// use soft_sp::{Fault, SoftSp, Vm};
///
/// let sp = SoftSp::new();
/// let mut vm = Vm::new(sp.start_guest(GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT)?)?;
/// let (gpa, spa) = (0x1000, 0x7000);
/// vm.load(PageType::Zero, gpa, spa, &[0; 4096])?;
/// vm.context_mut().launch_finish([0; 32])?;
///
/// let (memory, mut recorded, mut seen) = (sp.memory(), [0; 16], [0; 3]);
/// vm.write(gpa, b"old")?;
/// memory.bus_read(spa, &mut recorded)?;
/// vm.write(gpa, b"new")?;
///
/// // The RMP stops the host from replaying a block, but not someone on the memory bus.
/// assert_eq!(memory.host_write(spa, &recorded), Err(Fault::RmpViolation { spa }));
/// memory.bus_write(spa, &recorded)?;
/// vm.read(gpa, &mut seen)?;
/// assert_eq!(&seen, b"old");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Vm {
    context: Context,
    memory: Memory,
    asid: u16,
    page_table: BTreeMap<u64, u64>,
}

/// What the host does by itself.
impl Vm {
    /// Gives memory to a guest, which must be active.
    pub fn new(context: Context) -> Result<Self, Status> {
        let asid = context.guest()?.active_asid()?;
        Ok(Self {
            memory: Memory::new(Arc::clone(context.platform())),
            context,
            asid,
            page_table: BTreeMap::new(),
        })
    }

    /// The guest's context, for guest requests, migration and decommissioning.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The guest's context, to finish its launch.
    pub fn context_mut(&mut self) -> &mut Context {
        &mut self.context
    }

    /// The guest's ASID.
    pub fn asid(&self) -> u16 {
        self.asid
    }

    /// Points the guest page `gpa` at `spa` in the nested page table. The RMP has no say in this.
    pub fn map(&mut self, gpa: u64, spa: u64) -> Result<(), Fault> {
        check_page_address(gpa)?;
        check_page_address(spa)?;
        self.page_table.insert(gpa, spa);
        Ok(())
    }

    /// Where the nested page table sends the guest page `gpa`.
    pub fn translate(&self, gpa: u64) -> Result<u64, Fault> {
        check_page_address(gpa)?;
        self.page_table
            .get(&gpa)
            .copied()
            .ok_or(Fault::NotMapped { gpa })
    }

    /// Assigns `spa` to the guest in the RMP and maps it. The guest must then validate it.
    pub fn assign(&mut self, gpa: u64, spa: u64) -> Result<(), Fault> {
        self.memory.rmp_update(spa, self.owner(gpa, false))?;
        self.map(gpa, spa)
    }

    /// Like [`assign`](Self::assign), but leaves the page immutable, as the firmware's commands need it.
    ///
    /// [`Memory::page_reclaim`] lets the guest use it again.
    pub fn assign_immutable(&mut self, gpa: u64, spa: u64) -> Result<(), Fault> {
        self.memory.rmp_update(spa, self.owner(gpa, true))?;
        self.map(gpa, spa)
    }

    /// Launches a page as KVM does: copies it to `spa`, assigns it and calls
    /// [`launch_update`](Self::launch_update). If that fails, the page is the host's again.
    pub fn load(
        &mut self,
        page_type: PageType,
        gpa: u64,
        spa: u64,
        contents: &[u8; PAGE_SIZE],
    ) -> Result<(), Status> {
        check_page_address(gpa)
            .and(check_page_address(spa))
            .map_err(page_status)?;
        self.memory.host_write(spa, contents).map_err(page_status)?;
        self.memory
            .rmp_update(spa, self.owner(gpa, true))
            .map_err(page_status)?;
        if let Err(status) = self.launch_update(page_type, spa) {
            self.context.platform().ram.lock().rmp.remove(&spa);
            return Err(status);
        }
        // A register page has no place in the guest's address space.
        if page_type != PageType::Vmsa {
            self.page_table.insert(gpa, spa);
        }
        Ok(())
    }

    fn owner(&self, gpa: u64, immutable: bool) -> PageOwner {
        PageOwner::Guest {
            asid: self.asid,
            gpa,
            immutable,
        }
    }
}

fn page_status(fault: Fault) -> Status {
    match fault {
        Fault::BadAddress { .. } => Status::InvalidAddress,
        _ => Status::InvalidPageState,
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let guest = self.context.guest();
        let platform = self.context.platform();
        let mut ram = platform.ram.lock();
        // After a decommission the ASID may have passed to another guest, whose pages must stay.
        if guest.is_ok() || !platform.asids.lock().is_owned(self.asid) {
            ram.rmp.retain(|_, entry| entry.asid != self.asid);
        }
    }
}

//! The model's side of the launch commands.

use kvm_bindings::*;
use libc::{EINVAL, EIO, ENOTTY};
use snp_abi::PAGE_SIZE;
use snp_abi::launch::{PageType, VMSA_GPA};
use snp_abi::policy::GuestPolicy;
use soft_sp::{Context, Status};

use super::registers::Registers;
use super::state::State;
use super::{Linux, Model, Page, Script, aligned, require, user};
use crate::vmm::kernel::Errno;

fn firmware_refused(status: &mut u32) -> impl FnOnce(Status) -> Errno {
    move |refusal| {
        *status = refusal.code();
        Errno::new(EIO)
    }
}

impl State {
    pub(super) fn init(&mut self, model: &Model, init: &kvm_sev_init) -> Result<(), Errno> {
        require(self.registers.is_none() && init.flags == 0, EINVAL)?;
        require(init.vmsa_features == 0 && init.ghcb_version <= 2, EINVAL)?;
        model.take_asid()?;
        self.has_asid = true;
        Ok(())
    }

    pub(super) fn start(
        &mut self,
        model: &Model,
        start: &kvm_sev_snp_launch_start,
        status: &mut u32,
    ) -> Result<(), Errno> {
        // The bit that must be one, and in the first kernels SMT too.
        let (allowed, demanded) = match model.linux() {
            Linux::V6_12 => (0xb_ffff, 0x3_0000),
            _ => (model.policy_bits(), 0x2_0000),
        };
        require(self.has_asid, ENOTTY)?;
        require(self.context.is_none() && start.flags == 0, EINVAL)?;
        require(start.policy & (!allowed | demanded) == demanded, EINVAL)?;
        let context = model.sp.start_guest(GuestPolicy::from_bits(start.policy));
        self.context = Some(context.map_err(firmware_refused(status))?);
        Ok(())
    }

    /// # Safety
    ///
    /// `update` points to its pages.
    pub(super) unsafe fn update(
        &mut self,
        model: &Model,
        update: &mut kvm_sev_snp_launch_update,
        status: &mut u32,
    ) -> Result<(), Errno> {
        require(self.context.is_some() && update.flags == 0, EINVAL)?;
        require(
            update.len > 0 && aligned(&[update.len, update.uaddr]),
            EINVAL,
        )?;
        let page_type = match u32::from(update.type_) {
            KVM_SEV_SNP_PAGE_TYPE_NORMAL => PageType::Normal,
            KVM_SEV_SNP_PAGE_TYPE_UNMEASURED => PageType::Unmeasured,
            KVM_SEV_SNP_PAGE_TYPE_SECRETS => PageType::Secrets,
            KVM_SEV_SNP_PAGE_TYPE_CPUID => PageType::Cpuid,
            _ => return Err(Errno::new(EINVAL)),
        };
        let script = &mut *model.script.lock();
        if let Some(Some(errno)) = script.update_errors.pop_front() {
            return Err(Errno::new(errno));
        }
        let count = update.len / PAGE_SIZE as u64;
        for _ in 0..count.min(script.pages_per_update.unwrap_or(count)) {
            let gpa = update.gfn_start * PAGE_SIZE as u64;
            require(
                self.slots.slot_of(gpa).is_some_and(|slot| slot.flags != 0),
                EINVAL,
            )?;
            require(
                self.slots.is_private(gpa) && !self.launched.contains_key(&gpa),
                EIO,
            )?;
            // SAFETY: the caller vouches for it.
            let source: &mut Page = unsafe { user(update.uaddr) };
            if page_type == PageType::Cpuid && corrects_cpuid(script, source) {
                return Err(firmware_refused(status)(Status::InvalidParam));
            }
            let page = self.measure(page_type, gpa, *source, status)?;
            self.launched.insert(gpa, page);
            update.gfn_start += 1;
            update.uaddr += PAGE_SIZE as u64;
            update.len -= PAGE_SIZE as u64;
        }
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        model: &Model,
        finish: &kvm_sev_snp_launch_finish,
        status: &mut u32,
    ) -> Result<(), Errno> {
        require(self.has_asid, ENOTTY)?;
        require(self.context.is_some() && finish.flags == 0, EINVAL)?;
        assert_eq!((finish.id_block_en, finish.vcek_disabled), (0, 0));
        if let Some(vmsa) = self.registers.as_ref().map(Registers::save_area) {
            self.measure(PageType::Vmsa, VMSA_GPA, vmsa, status)?;
        }
        let finished = self.context().launch_finish(finish.host_data);
        finished.map_err(firmware_refused(status))?;
        model.log.lock().launched = Some((self.digest.finish(), finish.host_data));
        self.finished = true;
        Ok(())
    }

    fn measure(
        &mut self,
        page_type: PageType,
        gpa: u64,
        mut page: Page,
        status: &mut u32,
    ) -> Result<Page, Errno> {
        let added = self.context().launch_update(page_type, gpa, &mut page);
        added.map_err(firmware_refused(status))?;
        self.digest.update(page_type, gpa, &page);
        Ok(page)
    }

    pub(super) fn context(&mut self) -> &mut Context {
        self.context.as_mut().unwrap()
    }
}

/// Like the firmware, rewrites a table that it refuses.
fn corrects_cpuid(script: &Script, page: &mut Page) -> bool {
    let before = *page;
    for leaf in page[16..].as_chunks_mut::<48>().0 {
        let words = leaf.as_chunks_mut().0;
        if u32::from_le_bytes(words[0]) == 7 {
            words[7] = (u32::from_le_bytes(words[7]) & !script.forbidden_features).to_le_bytes();
        }
    }
    *page != before || script.never_accepts_cpuid
}

//! A VM's descriptor in the model.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use kvm_bindings::*;
use libc::{EBADF, EINVAL, EPERM};

use super::registers::Registers;
use super::state::ModelVm;
use super::vcpu::ModelVcpu;
use super::{require, user};
use crate::vmm::kernel::{Errno, KernelVcpu, KernelVm};

impl KernelVm for Arc<ModelVm> {
    fn enable_cap(&self, cap: &kvm_enable_cap) -> Result<(), Errno> {
        require(cap.cap == KVM_CAP_EXIT_HYPERCALL && cap.flags == 0, EINVAL)?;
        require(cap.args[0] & !0x1000 == 0, EINVAL)?;
        self.state.lock().page_state_exits = cap.args[0] != 0;
        Ok(())
    }

    fn create_guest_memfd(&self, size: u64) -> Result<OwnedFd, Errno> {
        self.state.lock().slots.create_guest_memfd(size)
    }

    unsafe fn set_slot(&self, slot: kvm_userspace_memory_region2) -> Result<(), Errno> {
        let state = &mut *self.state.lock();
        state.slots.set(slot)?;
        if slot.memory_size == 0 {
            let thread = std::thread::current().name().map(String::from);
            self.model.log.lock().revokers.extend(thread);
        }
        if let (None, Some(plain)) = (state.slots.private_end(), &mut state.plain) {
            plain.revoke_memory();
        }
        Ok(())
    }

    fn set_attributes(&self, set: kvm_memory_attributes) -> Result<(), Errno> {
        self.state.lock().slots.set_attributes(set)
    }

    unsafe fn sev(&self, command: &mut kvm_sev_cmd) -> Result<(), Errno> {
        let state = &mut *self.state.lock();
        require(command.id >= 100 || !state.has_asid, EPERM)?;
        if command.id >= 100 {
            require(self.model.is_sev(command.sev_fd), EBADF)?;
        }
        let (model, status) = (&*self.model, &mut command.error);
        // SAFETY: the caller vouches that each id comes with its structure, and for its pointers.
        unsafe {
            match command.id {
                22 => state.init(model, user(command.data)),
                100 => state.start(model, user(command.data), status),
                101 => state.update(model, user(command.data), status),
                102 => state.finish(model, user(command.data), status),
                _ => Err(Errno::new(EINVAL)),
            }
        }
    }

    fn create_vcpu(&self) -> Result<Box<dyn KernelVcpu>, Errno> {
        let registers = &mut self.state.lock().registers;
        require(
            registers.replace(Registers::reset()).is_none(),
            libc::EEXIST,
        )?;
        Ok(Box::new(ModelVcpu::new(Arc::clone(self))))
    }
}

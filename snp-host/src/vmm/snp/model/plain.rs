//! The plain KVM VM that holds a model guest's memory while it runs.

use kvm_bindings::kvm_userspace_memory_region2;
use vm_memory::Bytes;

use crate::vmm::kernel::{Descriptor, KernelVm};
use crate::vmm::memory::Memory;

pub(super) struct PlainVm {
    pub(super) descriptor: Descriptor,
    pub(super) private: Memory,
    pub(super) slots: u32,
}

impl PlainVm {
    pub(super) fn revoke_memory(&mut self) {
        (0..std::mem::take(&mut self.slots)).for_each(|slot| self.set_slot(slot, 0, 0, 0));
    }

    pub(super) fn set_slot(
        &self,
        slot: u32,
        guest_phys_addr: u64,
        memory_size: u64,
        userspace_addr: u64,
    ) {
        let slot = kvm_userspace_memory_region2 {
            slot,
            guest_phys_addr,
            memory_size,
            userspace_addr,
            ..Default::default()
        };
        // SAFETY: the memory is `self.private` or the VMM's own, and both outlive the vCPU.
        unsafe { self.descriptor.set_slot(slot) }.unwrap();
    }

    pub(super) fn read<T: vm_memory::ByteValued>(&self, gpa: u64) -> T {
        self.private.bytes().read_obj(index(gpa)).unwrap()
    }
}

pub(super) fn index(gpa: u64) -> usize {
    gpa.try_into().unwrap()
}

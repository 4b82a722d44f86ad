//! A vCPU of the model.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use kvm_bindings::{CpuId, kvm_regs, kvm_sregs};
use kvm_ioctls::VcpuExit;
use libc::EINVAL;

use super::processor::Processor;
use super::registers::Registers;
use super::require;
use super::state::ModelVm;
use crate::vmm::kernel::{Errno, KernelVcpu};

pub(super) struct ModelVcpu {
    processor: Option<Processor>,
    cpuid: Option<CpuId>,
    thread: Option<ThreadId>,
    vm: Arc<ModelVm>,
}

impl ModelVcpu {
    pub(super) fn new(vm: Arc<ModelVm>) -> Self {
        Self {
            processor: None,
            cpuid: None,
            thread: None,
            vm,
        }
    }

    /// Once the save area is encrypted, its registers are out of reach.
    fn registers<T>(&self, access: impl FnOnce(&mut Registers) -> T) -> Result<T, Errno> {
        let state = &mut *self.vm.state.lock();
        require(!state.finished, EINVAL)?;
        Ok(access(state.registers.as_mut().unwrap()))
    }
}

impl KernelVcpu for ModelVcpu {
    fn set_cpuid(&mut self, cpuid: &CpuId) -> Result<(), Errno> {
        self.cpuid = Some(cpuid.clone());
        Ok(())
    }

    fn get_sregs(&self) -> Result<kvm_sregs, Errno> {
        self.registers(|registers| registers.sregs)
    }

    fn set_sregs(&mut self, sregs: &kvm_sregs) -> Result<(), Errno> {
        self.registers(|registers| registers.sregs = *sregs)
    }

    fn set_regs(&mut self, regs: &kvm_regs) -> Result<(), Errno> {
        self.registers(|registers| registers.regs = *regs)
    }

    fn run(&mut self) -> Result<VcpuExit<'_>, Errno> {
        require(self.vm.state.lock().finished, EINVAL)?;
        let (model, this) = (&self.vm.model, thread::current().id());
        let has_moved = self.thread.replace(this).is_some_and(|last| last != this);
        model.log.lock().thread_changes += usize::from(has_moved);
        if self.vm.state.lock().slots.private_end().is_none() {
            let owed = &mut model.script.lock().owed_exits;
            if let Some(left) = owed.checked_sub(1) {
                *owed = left;
                return Ok(VcpuExit::IoOut(0, &[0]));
            }
        }
        let start = || Processor::start(&self.vm, self.cpuid.as_ref().unwrap());
        self.processor.get_or_insert_with(start).run(&self.vm)
    }
}

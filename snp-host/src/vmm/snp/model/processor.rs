//! Runs a launched guest in a plain KVM VM, and plays the SEV-SNP processor's part.
//!
//! The guest's private pages lie in memory of the model's own, and start as noise. The stub runs in
//! ring 3 like the rest. Each instruction that needs ring 0 or SEV-SNP is overwritten with a write
//! to a port, which the model then serves as that instruction.

use std::collections::BTreeSet;

use iced_x86::{Decoder, Mnemonic};
use kvm_bindings::{CpuId, KVM_X86_DEFAULT_VM, kvm_regs};
use kvm_ioctls::{VcpuExit, VcpuFd};
use snp_abi::PAGE_SIZE;
use snp_mailbox::layout;
use vm_memory::Bytes;

use super::hypervisor::Hypervisor;
use super::plain::{PlainVm, index};
use super::state::{ModelVm, State};
use super::{Page, pages};
use crate::vmm::kernel::{Descriptor, Errno};
use crate::vmm::memory::Memory;

const NOISE: u8 = 0x5e;
const C_BIT: u64 = 1 << 51;
const ADDRESS: u64 = 0x7_ffff_ffff_f000;
const GHCB_MSR: u64 = 0xc001_0130;
const SEV_STATUS_MSR: u64 = 0xc001_0131;
const NO_MEMORY: VcpuExit<'_> = VcpuExit::MemoryFault {
    flags: 8,
    gpa: 0x1000,
    size: 0x1000,
};

/// Each is replaced with a write to the port of its index.
const TRAPPED: [Mnemonic; 6] = [
    Mnemonic::Vmgexit,
    Mnemonic::Wrmsr,
    Mnemonic::Rdmsr,
    Mnemonic::Pvalidate,
    Mnemonic::Lgdt,
    Mnemonic::Iretq,
];

pub(super) struct Processor {
    fd: VcpuFd,
    hypervisor: Hypervisor,
    in_ring_0: bool,
    is_shut_down: bool,
    /// The pages that the guest may use as private, and those of them that it has validated.
    mapped_private: BTreeSet<u64>,
    valid: BTreeSet<u64>,
    /// What LGDT would load, and whether it has.
    gdtr_operand: u64,
    has_gdt: bool,
}

impl Processor {
    pub(super) fn start(vm: &ModelVm, cpuid: &CpuId) -> Self {
        let state = &mut *vm.state.lock();
        let kvm = vm.model.kvm.as_ref().expect("this model runs no guests");
        let mut plain = PlainVm {
            descriptor: Descriptor::create(kvm, KVM_X86_DEFAULT_VM).unwrap(),
            private: Memory::new(index(state.slots.private_end().unwrap())).unwrap(),
            slots: 0,
        };
        let mut bytes = vec![NOISE; plain.private.len()];
        // A plain VM reads the task state before each port access.
        bytes[layout::TASK_STATE..][..PAGE_SIZE].fill(0);
        for (&gpa, page) in &state.launched {
            bytes[index(gpa)..][..PAGE_SIZE].copy_from_slice(page);
        }
        let mapped_private = check_and_clear_c_bits(state, &mut bytes);
        let gdtr_operand = plant_traps(&mut bytes);
        plain.private.bytes().write_slice(&bytes, 0).unwrap();

        for slot in state.slots.all() {
            let all: Vec<_> = pages(slot.guest_phys_addr, slot.memory_size).collect();
            for run in all.chunk_by(|a, b| state.slots.is_private(*a) == state.slots.is_private(*b))
            {
                let address = match state.slots.is_private(run[0]) {
                    true => plain.private.as_ptr() as u64 + run[0],
                    false => slot.userspace_addr + run[0] - slot.guest_phys_addr,
                };
                plain.set_slot(plain.slots, run[0], (run.len() * PAGE_SIZE) as u64, address);
                plain.slots += 1;
            }
        }

        let fd = plain.descriptor.vm.create_vcpu(0).unwrap();
        fd.set_cpuid2(cpuid).unwrap();
        let sregs = crate::vmm::plain::ring_3(fd.get_sregs().unwrap());
        fd.set_sregs(&sregs).unwrap();
        fd.set_regs(&state.registers.as_ref().unwrap().regs)
            .unwrap();
        state.plain = Some(plain);
        Self {
            fd,
            hypervisor: Hypervisor::default(),
            in_ring_0: true,
            is_shut_down: false,
            mapped_private,
            valid: state.launched.keys().copied().collect(),
            gdtr_operand,
            has_gdt: false,
        }
    }

    pub(super) fn run(&mut self, vm: &ModelVm) -> Result<VcpuExit<'_>, Errno> {
        assert!(!self.is_shut_down, "the VMCB is undefined");
        self.hypervisor.resume();
        loop {
            // After `svm_prepare_switch_to_guest`.
            vm.state.lock().pins_ghcb = false;
            let has_memory = || vm.state.lock().slots.private_end().is_some();
            let trapped = match has_memory().then(|| self.fd.run()) {
                Some(Ok(VcpuExit::IoOut(port, _))) => TRAPPED.get(usize::from(port)),
                _ if !has_memory() => return Ok(NO_MEMORY),
                Some(Err(error)) => return Err(error),
                _ => None,
            };
            match trapped {
                Some(Mnemonic::Vmgexit) => {
                    if let Some(exit) = self.hypervisor.vmgexit(vm)? {
                        return Ok(self.hypervisor.present(exit));
                    }
                }
                Some(&instruction) if self.in_ring_0 => {
                    let mut regs = self.fd.get_regs()?;
                    self.execute(vm, instruction, &mut regs);
                    self.fd.set_regs(&regs)?;
                }
                // Real port I/O raises #VC, and a privileged instruction in ring 3 raises #GP.
                _ => {
                    self.is_shut_down = true;
                    return Ok(VcpuExit::Shutdown);
                }
            }
        }
    }

    fn execute(&mut self, vm: &ModelVm, instruction: Mnemonic, regs: &mut kvm_regs) {
        let state = vm.state.lock();
        let plain = state.plain.as_ref().unwrap();
        let low = |value: u64| value & u64::from(u32::MAX);
        match (instruction, low(regs.rcx)) {
            (Mnemonic::Wrmsr, GHCB_MSR) => self.hypervisor.msr = regs.rdx << 32 | low(regs.rax),
            (Mnemonic::Rdmsr, GHCB_MSR) => {
                (regs.rax, regs.rdx) = (low(self.hypervisor.msr), self.hypervisor.msr >> 32);
            }
            (Mnemonic::Rdmsr, SEV_STATUS_MSR) => {
                let snp = !vm.model.script.lock().snp_is_off;
                (regs.rax, regs.rdx) = (0b11 | u64::from(snp) << 2, 0);
            }
            (Mnemonic::Pvalidate, 0) if low(regs.rdx) == 1 => {
                let gpa = regs.rax;
                assert!(
                    self.mapped_private.contains(&gpa),
                    "{gpa:#x} is not private"
                );
                let unchanged = !self.valid.insert(gpa);
                let mut words = (gpa..gpa + PAGE_SIZE as u64).step_by(8);
                let untouched = words.all(|at| plain.read::<[u8; 8]>(at) == [NOISE; 8]);
                assert!(unchanged || untouched, "{gpa:#x} was used before PVALIDATE");
                vm.model.log.lock().validated.push(gpa);
                let failure = vm.model.script.lock().pvalidate_fails;
                let failure = failure.filter(|failure| failure.0 == gpa);
                let (_, carry, status) = failure.unwrap_or((gpa, unchanged, 0));
                (regs.rflags, regs.rax) = (regs.rflags & !1 | u64::from(carry), status);
            }
            (Mnemonic::Lgdt, _) => self.has_gdt = true,
            (Mnemonic::Iretq, _) => self.enter_ring_3(plain, regs),
            other => panic!("the model has no {other:x?}"),
        }
    }

    fn enter_ring_3(&mut self, plain: &PlainVm, regs: &mut kvm_regs) {
        assert!(self.has_gdt && self.mapped_private.is_subset(&self.valid));
        let [rip, cs, rflags, rsp, ss]: [u64; 5] = plain.read(regs.rsp);
        let limit: u16 = plain.read(self.gdtr_operand);
        let base: u64 = plain.read(self.gdtr_operand + 2);
        let offsets = (0..=u64::from(limit)).step_by(8);
        let gdt: Vec<u64> = offsets.map(|offset| plain.read(base + offset)).collect();
        // Present, for ring 3 and accessed: 64-bit code, and writable data.
        let attributes = |selector: u64| (selector & 7, gdt[index(selector / 8)] >> 40 & 0x60ff);
        assert_eq!([cs, ss].map(attributes), [(3, 0x20fb), (3, 0x40f3)]);
        assert_eq!(
            gdt.iter().filter(|&&it| it != 0).count(),
            2,
            "no gate leads back"
        );
        (regs.rip, regs.rflags, regs.rsp) = (rip, rflags, rsp);
        self.in_ring_0 = false;
    }
}

/// Checks that each mapping agrees with its page's attribute, which would otherwise fault. Returns
/// the private pages that ring 3 can reach.
fn check_and_clear_c_bits(state: &State, memory: &mut [u8]) -> BTreeSet<u64> {
    let mut private = BTreeSet::new();
    let tables = &mut memory[layout::PAGE_TABLES..][..4 * size_of::<Page>()];
    for bytes in tables.as_chunks_mut().0 {
        let entry = u64::from_le_bytes(*bytes);
        let (gpa, encrypted) = (entry & ADDRESS, entry & C_BIT != 0);
        assert!(
            entry == 0 || encrypted == state.slots.is_private(gpa),
            "{entry:#x}"
        );
        if encrypted && entry & 4 != 0 {
            private.insert(gpa);
        }
        *bytes = (entry & !C_BIT).to_le_bytes();
    }
    private
}

/// Returns the address of LGDT's operand.
fn plant_traps(memory: &mut [u8]) -> u64 {
    const OUT: u8 = 0xe6;
    const NOP: u8 = 0x90;
    let code_len = u32::from_le_bytes(memory[layout::IMAGE + 16..][..4].try_into().unwrap());
    let code = memory[layout::ENTRY..layout::IMAGE + code_len as usize].to_vec();
    let mut gdtr_operand = 0;
    for instruction in Decoder::with_ip(64, &code, layout::ENTRY as u64, 0) {
        let mnemonic = instruction.mnemonic();
        if let Some(port) = TRAPPED.iter().position(|&it| it == mnemonic) {
            let bytes = &mut memory[index(instruction.ip())..][..instruction.len()];
            bytes.fill(NOP);
            bytes[..2].copy_from_slice(&[OUT, port.try_into().unwrap()]);
        }
        if mnemonic == Mnemonic::Lgdt {
            gdtr_operand = instruction.ip_rel_memory_address();
        }
    }
    gdtr_operand
}

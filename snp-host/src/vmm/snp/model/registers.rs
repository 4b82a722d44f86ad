//! A vCPU's registers in the model, and the save area that KVM would build from them.

use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs};
use snp_abi::vmsa::{Segment, Vmsa};

use super::Page;

pub(super) struct Registers {
    pub(super) regs: kvm_regs,
    pub(super) sregs: kvm_sregs,
}

impl Registers {
    /// Whatever the VMM leaves as it is will show in the measurement.
    pub(super) fn reset() -> Self {
        let segment = kvm_segment {
            limit: 0xffff,
            type_: 2,
            present: 1,
            ..Default::default()
        };
        let mut sregs = kvm_sregs::default();
        [sregs.cs, sregs.ss, sregs.ds, sregs.es] = [segment; 4];
        [sregs.fs, sregs.gs, sregs.tr, sregs.ldt] = [segment; 4];
        (sregs.gdt.limit, sregs.idt.limit, sregs.cr0) = (0xffff, 0xffff, 0x6000_0010);
        let regs = kvm_regs {
            rip: 0xfff0,
            rdx: 0x600,
            rflags: 2,
            ..Default::default()
        };
        Self { regs, sregs }
    }

    /// After `svm_set_segment`, `svm_set_cr0` and their kin, and `sev_es_sync_vmsa`.
    pub(super) fn save_area(&self) -> Page {
        let (regs, sregs) = (&self.regs, &self.sregs);
        let segment = |it: kvm_segment| {
            let present = it.present & !it.unusable & 1;
            let fields = [it.type_, it.s, it.dpl, present, it.avl, it.l, it.db, it.g];
            let placed = fields.into_iter().zip([0, 4, 5, 7, 8, 9, 10, 11]);
            let attributes = placed.map(|(field, shift)| u16::from(field) << shift).sum();
            Segment::new(it.selector, attributes, it.limit, it.base)
        };
        let table = |it: kvm_dtable| Segment::new(0, 0, it.limit.into(), it.base);
        let mut vmsa = Vmsa::kvm_defaults();
        [vmsa.cs, vmsa.ss, vmsa.ds, vmsa.es] =
            [sregs.cs, sregs.ss, sregs.ds, sregs.es].map(segment);
        [vmsa.fs, vmsa.gs, vmsa.tr, vmsa.ldtr] =
            [sregs.fs, sregs.gs, sregs.tr, sregs.ldt].map(segment);
        [vmsa.gdtr, vmsa.idtr] = [sregs.gdt, sregs.idt].map(table);
        vmsa.efer.set(sregs.efer | 0x1000);
        vmsa.cr0.set(sregs.cr0 & !0x6000_0000);
        vmsa.cr3.set(sregs.cr3);
        vmsa.cr4.set(sregs.cr4 | 0x40);
        vmsa.rflags.set(regs.rflags | 2);
        vmsa.rip.set(regs.rip);
        vmsa.rsp.set(regs.rsp);
        let mut page: Page = zerocopy::transmute!(vmsa);
        page[0xcb] = sregs.ss.dpl;
        page[0x310..0x318].copy_from_slice(&regs.rdx.to_le_bytes());
        page
    }
}

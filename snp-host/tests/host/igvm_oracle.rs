//! The launch digest, as the `igvm` crate computes it from the documented boot contract.

use igvm::measurement::generate_snp_measurement;
use igvm::snp_defs::{SevSelector, SevVmsa};
use igvm::{IgvmDirectiveHeader, IgvmInitializationHeader};
use igvm_defs::{IgvmPageDataFlags, IgvmPageDataType};
use snp_mailbox::{Image, measure};
use zerocopy::FromZeros;

use crate::support::EXERCISER;

fn page(gpa: usize, data_type: IgvmPageDataType, data: Option<&[u8]>) -> IgvmDirectiveHeader {
    IgvmDirectiveHeader::PageData {
        gpa: gpa as u64,
        compatibility_mask: 1,
        flags: IgvmPageDataFlags::new().with_unmeasured(data.is_none()),
        data_type,
        data: data.unwrap_or_default().to_vec(),
    }
}

/// The table in docs/spec/guest.md, in the crate's own layout.
fn vmsa(image: &Image<'_>) -> IgvmDirectiveHeader {
    let segment = |selector, attrib, limit, base| SevSelector {
        selector,
        attrib,
        limit,
        base,
    };
    let mut vmsa = SevVmsa::new_zeroed();
    (vmsa.rip, vmsa.rsp) = (image.stub().start as u64, image.memory_len() as u64);
    (vmsa.rflags, vmsa.efer) = (0x2, 0x1d00);
    (vmsa.cr0, vmsa.cr3, vmsa.cr4) = (0x8005_0033, 0x1000, 0x660);
    vmsa.cs = segment(0x10, 0xa9b, u32::MAX, 0);
    [vmsa.ss, vmsa.ds, vmsa.es, vmsa.fs, vmsa.gs] = [segment(0x18, 0xc93, u32::MAX, 0); 5];
    vmsa.tr = segment(0, 0x8b, 0x67, 0x7000);
    (vmsa.dr6, vmsa.dr7, vmsa.pat) = (0xffff_0ff0, 0x400, 0x0007_0406_0007_0406);
    (vmsa.xcr0, vmsa.mxcsr, vmsa.x87_fcw) = (1, 0x1f80, 0x37f);
    vmsa.sev_features.set_snp(true);
    IgvmDirectiveHeader::SnpVpContext {
        gpa: 0xffff_ffff_f000,
        compatibility_mask: 1,
        vp_index: 0,
        vmsa: Box::new(vmsa),
    }
}

#[test]
fn the_igvm_crate_gives_the_same_launch_digest() {
    let policy = [IgvmInitializationHeader::GuestPolicy {
        policy: 0x3_0000,
        compatibility_mask: 1,
    }];
    for (bytes, has_cpuid) in [(auth_vm_kernel::IMAGE, false), (EXERCISER, true)] {
        let image = Image::parse(bytes).unwrap();
        let normal = |gpa, data: &[u8]| page(gpa, IgvmPageDataType::NORMAL, Some(data));
        // Only the page tables are taken from the code under test.
        let tables = image.pages(&[0; 256]).take(4).zip((0x1000..).step_by(4096));
        let mut launch: Vec<_> = tables.map(|(it, gpa)| normal(gpa, &it.contents)).collect();
        launch.push(page(0x5000, IgvmPageDataType::SECRETS, None));
        launch.push(page(0x6000, IgvmPageDataType::NORMAL, None));
        launch.extend(has_cpuid.then(|| page(0xd000, IgvmPageDataType::CPUID_DATA, None)));
        let file = bytes.chunks(4096).zip((0x1_0000..).step_by(4096));
        launch.extend(file.map(|(data, gpa)| normal(gpa, data)));
        launch.push(vmsa(&image));
        let theirs = generate_snp_measurement(&policy, &launch, 1).unwrap();
        assert_eq!(theirs, measure(bytes).unwrap());
    }
}

//! KVM's side of the GHCB protocol, after `sev_handle_vmgexit`. It shares no constant with the guest.

use kvm_bindings::KVM_SYSTEM_EVENT_SEV_TERM;
use kvm_ioctls::{HypercallExit, VcpuExit};
use snp_abi::PAGE_SIZE;

use super::state::{ModelVm, State};
use super::{aligned, require};
use crate::vmm::kernel::Errno;

const RAX: usize = 0x1f8;
const SW_EXIT_CODE: usize = 0x390;
const SW_EXIT_INFO_1: usize = 0x398;
const SW_EXIT_INFO_2: usize = 0x3a0;
const VALID_BITMAP: usize = 0x3f0;

const PAGE_STATE_DONE: u64 = 0x015;
const PAGE_STATE_ERROR: u64 = 1 << 63 | PAGE_STATE_DONE;

/// A reason to return to the VMM.
pub(super) enum Exit {
    Port(u16),
    PageState { gpa: u64, private: bool },
    Terminate,
}

#[derive(Default)]
pub(super) struct Hypervisor {
    pub(super) msr: u64,
    registered: Option<u64>,
    /// What the VMM answers to the page-state exit in hand.
    hypercall_result: Option<u64>,
}

impl Hypervisor {
    pub(super) fn present(&mut self, exit: Exit) -> VcpuExit<'_> {
        match exit {
            Exit::Port(port) => VcpuExit::IoOut(port, &[0]),
            Exit::PageState { gpa, private } => VcpuExit::Hypercall(HypercallExit {
                nr: 12,
                args: [gpa, 1, u64::from(private) << 4, 0, 0, 0],
                // KVM leaves here whatever an earlier exit did.
                ret: self.hypercall_result.insert(u64::MAX),
                longmode: 0,
            }),
            Exit::Terminate => {
                VcpuExit::SystemEvent(KVM_SYSTEM_EVENT_SEV_TERM, std::slice::from_ref(&self.msr))
            }
        }
    }

    pub(super) fn resume(&mut self) {
        match self.hypercall_result.take() {
            Some(0) => self.msr = PAGE_STATE_DONE,
            Some(_) => self.msr = PAGE_STATE_ERROR,
            None => {}
        }
    }

    pub(super) fn vmgexit(&mut self, vm: &ModelVm) -> Result<Option<Exit>, Errno> {
        let state = &mut *vm.state.lock();
        let (kind, gpa) = (self.msr & 0xfff, self.msr & 0xf_ffff_ffff_f000);
        if kind == 0 {
            state.pins_ghcb = true;
            require(self.registered == Some(self.msr), libc::EINVAL)?;
            return self.page_protocol(vm, state);
        }
        let script = vm.model.script.lock();
        self.msr = match (kind, script.msr_lie) {
            (_, Some((lied_to, answer))) if lied_to == kind => answer,
            (0x002, _) => 2 << 48 | 1 << 32 | 51 << 24 | 0x001,
            (0x012, _) => *self.registered.insert(gpa) | 0x013,
            (0x014, _) if state.page_state_exits && matches!(self.msr >> 52, 1 | 2) => {
                let (gpa, private) = (script.page_state_of.unwrap_or(gpa), self.msr >> 52 == 1);
                return Ok(Some(Exit::PageState { gpa, private }));
            }
            (0x014, _) => PAGE_STATE_ERROR,
            (0x100, _) => return Ok(Some(Exit::Terminate)),
            _ => self.msr,
        };
        Ok(None)
    }

    fn page_protocol(&self, vm: &ModelVm, state: &mut State) -> Result<Option<Exit>, Errno> {
        let ghcb = *state.slots.host_page(self.msr);
        assert_eq!(ghcb[0xffa..], [2, 0, 0, 0, 0, 0], "version 2, usage 0");
        let field = |offset: usize| {
            let valid = ghcb[VALID_BITMAP + offset / 64] >> (offset / 8 % 8) & 1;
            assert_eq!(valid, 1, "the field at {offset:#x} is not marked valid");
            u64::from_le_bytes(ghcb[offset..][..8].try_into().unwrap())
        };
        let [code, info_1, info_2] = [SW_EXIT_CODE, SW_EXIT_INFO_1, SW_EXIT_INFO_2].map(field);
        let (answer, exit) = match code {
            0x7b => {
                assert_eq!(
                    (info_1 & 0x7f, field(RAX)),
                    (0x10, 0),
                    "OUT of one zero byte"
                );
                ([0, 0], Some(Exit::Port((info_1 >> 16).try_into().unwrap())))
            }
            0x8000_0011 if vm.model.script.lock().breaks_guest_requests => {
                return Err(Errno::new(libc::ETIMEDOUT));
            }
            0x8000_0011 => (guest_request(vm, state, info_1, info_2), None),
            _ => panic!("the model has no exit {code:#x}"),
        };
        let ghcb = state.slots.host_page(self.msr);
        ghcb[VALID_BITMAP..][..16].fill(0);
        ghcb[SW_EXIT_INFO_1..][..16].copy_from_slice(answer.map(u64::to_le_bytes).as_flattened());
        Ok(exit)
    }
}

fn guest_request(vm: &ModelVm, state: &mut State, from: u64, to: u64) -> [u64; 2] {
    assert!(aligned(&[from, to]) && from != to);
    let request = *state.slots.host_page(from);
    vm.model.log.lock().guest_requests.push(request);
    if let Some(error) = vm.model.script.lock().request_errors.pop_front() {
        // A guest that tries again cannot count on the shared page.
        state.slots.host_page(from)[..0x60].fill(0xee);
        return error;
    }
    let mut response = [0; PAGE_SIZE];
    let answered = state.context().guest_request(&request, &mut response);
    *state.slots.host_page(to) = response;
    [
        0,
        answered.map_or_else(|status| status.code().into(), |_| 0),
    ]
}

//! The real state machine with checks taken out, for attacks that must be seen to succeed.
//!
//! An [`AuthVm`] is the same with and without this feature. Only a request that goes through
//! [`Weakened`] skips anything.

use core::borrow::BorrowMut;

use snp_payload::{Launch, Payload, SpPort};

pub use super::checks::Check;
use super::checks::Checks;
use super::{AuthVm, Reply};

/// Runs an [`AuthVm`], owned or borrowed, without some of its checks. **It protects nothing.**
///
/// Weaken every VM of a line alike, since some checks have a half in each VM of a handover.
///
/// ```
/// use auth_protocol::AuthVm;
/// use auth_protocol::danger::{Check, Weakened};
/// use snp_payload::Payload;
///
/// let payload: Box<dyn Payload> = Box::new(Weakened::new(AuthVm::new(), &[Check::OldRoot]));
/// ```
#[derive(Clone, Debug)]
pub struct Weakened<V = AuthVm> {
    vm: V,
    without: Without,
}

#[derive(Clone, Copy, Debug)]
struct Without(u32);

impl Checks for Without {
    fn makes(self, check: Check) -> bool {
        self.0 & (1 << check as u32) == 0
    }
}

impl<V: BorrowMut<AuthVm>> Weakened<V> {
    /// Takes out the checks in `without`. They are not part of the VM's own bytes.
    pub fn new(vm: V, without: &[Check]) -> Self {
        let bits = without.iter().fold(0, |bits, &c| bits | 1 << c as u32);
        Self {
            vm,
            without: Without(bits),
        }
    }
}

impl<V: BorrowMut<AuthVm>> Payload for Weakened<V> {
    fn boot(&mut self, launch: Launch<'_>, sp: &mut dyn SpPort, greeting: &mut Reply) -> usize {
        (self.vm.borrow_mut()).boot_with(self.without, launch, sp, greeting)
    }

    fn handle(&mut self, request: &[u8], sp: &mut dyn SpPort, reply: &mut Reply) -> usize {
        (self.vm.borrow_mut()).handle_with(self.without, request, sp, reply)
    }
}

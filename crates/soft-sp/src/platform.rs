//! What one machine's guests, memory and commands share.

use std::collections::BTreeSet;
use std::fmt;

use parking_lot::Mutex;
use snp_abi::policy::PlatformInfo;
use snp_abi::tcb::Tcb;

use crate::asid::Asids;
use crate::certificates;
use crate::chip::{Chip, PRODUCT};
use crate::memory::Ram;
use crate::timing::Queue;

/// A machine's switches, once they are fixed.
#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) current_tcb: Tcb,
    pub(crate) committed_tcb: Tcb,
    pub(crate) platform_info: PlatformInfo,
    pub(crate) proves_decommission: bool,
    pub(crate) has_page_swap_disable: bool,
    pub(crate) is_seeded: bool,
    pub(crate) hardware_timing: bool,
    pub(crate) asids: u16,
}

/// Locks are taken in this order: a guest's context, then the fields below from the top.
pub(crate) struct Platform {
    pub(crate) config: Config,
    pub(crate) chip: Chip,
    pub(crate) certificates: Vec<Vec<u8>>,
    pub(crate) queue: Queue,
    pub(crate) ram: Mutex<Ram>,
    pub(crate) asids: Mutex<Asids>,
    /// The REPORT_ID of every guest that has one.
    pub(crate) report_ids: Mutex<BTreeSet<[u8; 32]>>,
}

impl Platform {
    pub(crate) fn new(seed: &[u8; 32], config: Config) -> Self {
        let chip = Chip::new(seed, config.committed_tcb.encode(PRODUCT));
        Self {
            certificates: certificates::issue(seed, &chip, config.committed_tcb)
                .expect("the certificates' parameters are constant and valid"),
            queue: Queue::new(config.hardware_timing),
            ram: Mutex::default(),
            asids: Mutex::new(Asids::new(config.asids)),
            report_ids: Mutex::default(),
            chip,
            config,
        }
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SoftSp").field(&self.config).finish()
    }
}

//! What the model's kernel keeps for a VM.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use snp_abi::launch::LaunchDigest;
use soft_sp::Context;

use super::plain::PlainVm;
use super::registers::Registers;
use super::slots::Slots;
use super::{Linux, Model, Page};

/// Its descriptor and its vCPU each hold it, and the last to close decommissions the guest.
pub(super) struct ModelVm {
    pub(super) model: Arc<Model>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) has_asid: bool,
    pub(super) page_state_exits: bool,
    pub(super) slots: Slots,
    pub(super) context: Option<Context>,
    pub(super) digest: LaunchDigest,
    pub(super) launched: BTreeMap<u64, Page>,
    pub(super) registers: Option<Registers>,
    pub(super) finished: bool,
    pub(super) pins_ghcb: bool,
    pub(super) plain: Option<PlainVm>,
}

impl ModelVm {
    pub(super) fn new(model: Arc<Model>) -> Self {
        let mut state = State::default();
        state.slots.converts_in_place = model.linux() == Linux::InPlace;
        let state = Mutex::new(state);
        Self { model, state }
    }
}

impl Drop for ModelVm {
    fn drop(&mut self) {
        let (state, linux) = (self.state.get_mut(), self.model.linux());
        let mut log = self.model.log.lock();
        log.leaked_pages += usize::from(state.pins_ghcb && linux != Linux::InPlace);
        if state.has_asid {
            log.cache_flushes += usize::from(linux == Linux::V6_12);
            log.asids_in_use -= 1;
            log.dirty_asids += 1;
        }
    }
}

//! A witness in memory, which can be away.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Mutex, MutexGuard};

use super::Unfit;
use crate::error::WitnessError;
use crate::head::Head;
use crate::witness::{Testimony, Witness, WitnessRecord};

#[derive(Default)]
pub(super) struct TestWitness {
    record: Mutex<Option<WitnessRecord>>,
    is_away: AtomicBool,
}

impl TestWitness {
    pub(super) fn set_away(&self, is_away: bool) {
        self.is_away.store(is_away, SeqCst);
    }

    /// Puts a head in the register that no store here has.
    pub(super) fn move_on(&self) -> Result<(), Unfit> {
        let mut record = self.record.lock();
        let record = record.as_mut().ok_or(Unfit::NoWitness)?;
        let mut head = *record.head.as_ref();
        head.line = head.line.get().saturating_add(1).into();
        head.epoch = head.epoch.get().saturating_add(1).into();
        record.head = head.into();
        Ok(())
    }

    fn reach(&self) -> Result<MutexGuard<'_, Option<WitnessRecord>>, WitnessError> {
        match self.is_away.load(SeqCst) {
            true => Err(WitnessError::NoEffect("the test kit has cut it off".into())),
            false => Ok(self.record.lock()),
        }
    }
}

impl Witness for TestWitness {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        Ok(Testimony::new(*self.reach()?, challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        let mut record = self.reach()?;
        if record.as_ref().map(|record| &record.head) == expected {
            *record = Some(*new);
        }
        Ok(Testimony::new(*record, challenge))
    }
}

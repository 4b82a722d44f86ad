//! A witness that is out of the attacker's reach, and always answers.

use kvsev::{Head, Testimony, Witness, WitnessError, WitnessRecord};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Register {
    record: Mutex<Option<WitnessRecord>>,
    delay: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Register {
    /// The answer to the next read is true when it leaves, and arrives after `meanwhile`.
    pub(crate) fn delay_next_answer(&self, meanwhile: impl FnOnce() + Send + 'static) {
        *self.delay.lock() = Some(Box::new(meanwhile));
    }
}

impl Witness for Register {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        let (record, delay) = (*self.record.lock(), self.delay.lock().take());
        if let Some(meanwhile) = delay {
            meanwhile();
        }
        Ok(Testimony::new(record, challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        let mut record = self.record.lock();
        if record.as_ref().map(|record| &record.head) == expected {
            *record = Some(*new);
        }
        Ok(Testimony::new(*record, challenge))
    }
}

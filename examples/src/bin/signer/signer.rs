//! The rule: a slot's message is sealed in the store before its signature exists.

use std::thread;
use std::time::Duration;

use ed25519_dalek::{Signature, Signer as _, SigningKey};
use kvsev::typed::Map;
use kvsev::{Error, Remedy, Store};

/// The key lives beside the slots, so whoever can sign with it has their record too.
const SECRET: Map<String, [u8; 32]> = Map::new("secret");
const SLOTS: Map<u64, String> = Map::new("slots");

const RETRIES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Signer {
    store: Store,
    key: SigningKey,
}

impl Signer {
    /// Takes the store's key, and makes one if it has none yet.
    pub(crate) fn new(store: Store) -> Result<Self, Error> {
        let mut fresh = [0; 32];
        getrandom::fill(&mut fresh).map_err(|_| Error::NoEntropy)?;
        let secret = store.transaction(|tx| match SECRET.get_in(tx, "ed25519")? {
            Some(secret) => Ok(secret),
            None => SECRET.insert_in(tx, "ed25519", &fresh).map(|()| fresh),
        })?;
        let key = SigningKey::from_bytes(&secret);
        Ok(Self { store, key })
    }

    pub(crate) fn public_key(&self) -> [u8; 32] {
        self.key.verifying_key().to_bytes()
    }

    /// Signs the slot's number and `message`, or gives `None` if the slot has another message.
    ///
    /// Ed25519 is deterministic, so the same request always gets the same signature.
    pub(crate) fn sign(&self, slot: u64, message: &str) -> Result<Option<Signature>, Error> {
        let mut claimed = self.claim(slot, message);
        for _ in 0..RETRIES {
            let Err(error) = &claimed else { break };
            let settled = match error.remedy() {
                Remedy::Retry => Ok(()),
                // Either outcome will do: a second claim finds the first, or takes its place.
                Remedy::Resolve(write) => self.store.resolve(write).map(drop),
                Remedy::Alarm | Remedy::GiveUp => break,
            };
            thread::sleep(PAUSE);
            claimed = settled.and_then(|()| self.claim(slot, message));
        }
        // Not in the transaction: what that reads and writes is sealed only once it has returned.
        let signed = [&slot.to_be_bytes(), message.as_bytes()].concat();
        Ok(claimed?.then(|| self.key.sign(&signed)))
    }

    /// Gives a free slot to `message`, and says whether the slot is now that message's.
    fn claim(&self, slot: u64, message: &str) -> Result<bool, Error> {
        self.store.transaction(|tx| match SLOTS.get_in(tx, slot)? {
            Some(first) => Ok(first == message),
            None => SLOTS.insert_in(tx, slot, &message.into()).map(|()| true),
        })
    }
}

#[cfg(test)]
mod tests {
    use kvsev::Outcome;
    use kvsev::testing::{Kit, Memory, garble};

    use super::*;

    fn start(kit: &Kit) -> Signer {
        Signer::new(kit.builder().directory("data").create().unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_alarm(signed: Result<Option<Signature>, Error>) {
        assert!(matches!(signed.unwrap_err().remedy(), Remedy::Alarm));
    }

    #[test]
    fn damaged_memory_does_not_free_a_slot() {
        let signer = start(&Kit::new().unwrap());
        let earlier = Memory::copy(&signer.store).unwrap();
        signer.sign(1, "yes").unwrap().unwrap();

        earlier.put_back(&signer.store).unwrap();
        assert_alarm(signer.sign(1, "no"));
        signer.store.repair().unwrap();
        assert_eq!(signer.sign(1, "no").unwrap(), None);

        garble(&signer.store, SLOTS.stored_key(1)).unwrap();
        assert_alarm(signer.sign(1, "yes"));
    }

    #[test]
    fn nothing_is_signed_without_the_auth_vm() {
        let kit = Kit::with_witness().unwrap();
        let signer = start(&kit);
        kit.lose_auth_vm();
        assert!(matches!(signer.sign(1, "yes"), Err(Error::AuthVmLost(_))));
        kit.heal();
        assert!(signer.sign(1, "yes").unwrap().is_some());
    }

    #[test]
    fn an_indeterminate_claim_is_signed_once_it_is_resolved() {
        for outcome in [Outcome::Applied, Outcome::NotApplied] {
            let kit = Kit::new().unwrap();
            let signer = start(&kit);
            kit.interrupt_next_write(&signer.store, outcome).unwrap();
            thread::scope(|scope| {
                let signing = scope.spawn(|| signer.sign(1, "yes"));
                // Reads fail from when the write is in doubt.
                while signer.store.head().is_ok() && !signing.is_finished() {
                    thread::yield_now();
                }
                kit.heal();
                assert!(signing.join().unwrap().unwrap().is_some());
            });
            assert_eq!(signer.sign(1, "no").unwrap(), None);
        }
    }

    #[test]
    fn a_claim_that_stays_in_doubt_gets_no_signature_and_keeps_its_slot() {
        let kit = Kit::new().unwrap();
        let signer = start(&kit);
        (kit.interrupt_next_write(&signer.store, Outcome::Applied)).unwrap();
        let signed = signer.sign(1, "yes");
        assert!(matches!(signed, Err(Error::Indeterminate(_))));
        kit.heal();
        assert_eq!(signer.sign(1, "no").unwrap(), None);
    }

    #[test]
    fn only_the_clone_signs_once_it_has_taken_over() {
        let kit = Kit::with_witness().unwrap();
        let original = start(&kit);
        let machine = kit.clone_machine().unwrap();
        let clone = Signer::new(machine.builder().directory("data").build().unwrap()).unwrap();
        assert_alarm(original.sign(1, "yes"));
        assert!(clone.sign(1, "no").unwrap().is_some());
    }

    #[test]
    fn a_slot_that_the_disk_did_not_take_is_not_signed() {
        let kit = Kit::new().unwrap();
        let signer = start(&kit);
        kit.fail_disk();
        assert!(matches!(signer.sign(1, "yes"), Err(Error::NotApplied(_))));
        kit.heal();
        assert!(signer.sign(1, "no").unwrap().is_some());
    }
}

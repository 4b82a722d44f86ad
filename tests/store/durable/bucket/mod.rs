//! A store in a bucket that misbehaves, its standbys, and its way in and out.

mod hostile;
mod losses;
mod moves;
mod patches;
mod requests;
mod standby;

use std::sync::Arc;

use kvsev::{Builder, Error, OwnerKey, Store};
use kvsev_shell::InspectionInsides;

use self::hostile::{Election, Memory};
use super::{Pairs, pairs};

/// One machine's view of all that outlives it.
#[derive(Clone)]
struct Cloud {
    bucket: Arc<Memory>,
    witness: Election,
    key: OwnerKey,
}

impl Cloud {
    fn new() -> Self {
        Self {
            bucket: Arc::default(),
            witness: Election::default(),
            key: OwnerKey::generate().unwrap(),
        }
    }

    fn another_machine(&self) -> Self {
        let witness = self.witness.for_another_machine();
        Self {
            witness,
            ..self.clone()
        }
    }

    fn builder(&self) -> Builder {
        let builder = Store::builder().simulated().owner_key(self.key.clone());
        (builder.bucket(self.bucket.clone())).witness(Arc::new(self.witness.clone()))
    }

    /// A new store in which "key" is "old".
    fn begin(&self) -> Store {
        let store = self.builder().create().unwrap();
        store.insert("key", "old").unwrap();
        store
    }

    /// What a reader finds in the bucket at the witness's head. It takes nothing over.
    #[track_caller]
    fn stored(&self) -> Pairs {
        let files = self.builder().inspect().unwrap();
        files.contents().pairs().map(Result::unwrap).collect()
    }

    /// The error of an opening and of a standby, neither of which may change anything.
    #[track_caller]
    fn refusal(&self) -> Error {
        let state = || {
            (
                self.bucket.copy(),
                *self.witness.register.record.lock(),
                *self.witness.seat.lock(),
            )
        };
        let (before, error) = (state(), self.builder().build().unwrap_err());
        let of_standby = self.builder().standby().unwrap_err();
        assert_eq!(error.to_string(), of_standby.to_string());
        assert!(state() == before, "something changed: {error}");
        error
    }
}

fn fill(store: &Store, keys: std::ops::Range<u32>) {
    keys.for_each(|n| store.insert(n.to_string(), "value").unwrap());
}

#[track_caller]
fn assert_holds(store: &Store, expected: &Pairs) {
    assert!(pairs(store) == *expected);
}

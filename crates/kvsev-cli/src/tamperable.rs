//! Notices a build in which Cargo has given this program the attack lab's store.

use std::any::Any;

use kvsev::{Builder, Store};

const WARNING: &str = "this kvsev was built together with the attack lab or the tests, so its \
    store has their hooks for tampering. Build it alone: `cargo build --release -p kvsev-cli`";

/// A crate cannot ask for another's features. But a type's own method comes before a trait's, and
/// the builder has this one only with `danger-tamper`.
#[allow(dead_code)]
trait WithoutHooks: Sized {
    fn danger_skip_takeover_wait(self) -> Absent {
        Absent
    }
}

impl WithoutHooks for Builder {}

struct Absent;

pub(crate) fn warning() -> Option<&'static str> {
    let found: &dyn Any = &Store::builder().danger_skip_takeover_wait();
    (!found.is::<Absent>()).then_some(WARNING)
}

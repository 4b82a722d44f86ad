//! Refuses a store's calls inside one of its own transactions, where they would miss queued writes.

use std::cell::RefCell;

use super::queue::Queue;
use crate::alarm::Alarm;
use crate::error::BadInput;

/// A transaction's closure that this thread is in.
struct Closure {
    queue: *const Queue,
    /// An alarm callback that sets in later is no part of it.
    began_in_alarm: bool,
    has_called: bool,
}

std::thread_local! {
    static CLOSURES: RefCell<Vec<Closure>> = const { RefCell::new(Vec::new()) };
}

impl Queue {
    /// Runs a transaction's closure, which must not unwind. Says whether that called the store.
    pub(super) fn guarding<T>(&self, closure: impl FnOnce() -> T) -> (T, bool) {
        let own = Closure {
            queue: self,
            began_in_alarm: Alarm::is_ringing(),
            has_called: false,
        };
        // A thread that is ending has lost the list.
        let _ = CLOSURES.try_with(|all| all.borrow_mut().push(own));
        let returned = closure();
        let own = CLOSURES.try_with(|all| all.borrow_mut().pop());
        (returned, own.ok().flatten().is_some_and(|it| it.has_called))
    }

    /// A refusal fails the transaction too, since `count` or a dropped future would swallow it.
    #[inline]
    pub(crate) fn refuse_inside(&self) -> Result<(), BadInput> {
        let is_caller = |it: &&mut Closure| {
            std::ptr::eq(it.queue, self) && it.began_in_alarm == Alarm::is_ringing()
        };
        let refused = CLOSURES.try_with(|all| {
            (all.borrow_mut().iter_mut().find(is_caller)).map(|it| it.has_called = true)
        });
        match refused {
            Ok(Some(())) => Err(BadInput::InsideTransaction),
            _ => Ok(()),
        }
    }
}

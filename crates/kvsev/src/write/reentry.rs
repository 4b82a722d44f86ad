//! Refuses a store's calls inside one of its own transactions, where they would miss queued writes.

use std::cell::RefCell;

use super::queue::Queue;
use crate::alarm::Alarm;
use crate::error::BadInput;

std::thread_local! {
    /// The queue of each closure that this thread is in, and whether a call has been refused there.
    static CLOSURES: RefCell<Vec<(*const Queue, bool)>> = const { RefCell::new(Vec::new()) };
}

impl Queue {
    /// Runs a transaction's closure, which must not unwind. Says whether that called the store.
    pub(super) fn guarding<T>(&self, closure: impl FnOnce() -> T) -> (T, bool) {
        // A thread that is ending has lost the list.
        let _ = CLOSURES.try_with(|all| all.borrow_mut().push((self, false)));
        let returned = closure();
        let own = CLOSURES
            .try_with(|all| all.borrow_mut().pop())
            .ok()
            .flatten();
        (returned, own.is_some_and(|(_, has_called)| has_called))
    }

    /// A refusal fails the transaction too, since `count` or a dropped future would swallow it.
    #[inline]
    pub(crate) fn refuse_inside(&self) -> Result<(), BadInput> {
        let refused = CLOSURES.try_with(|all| {
            let mut all = all.borrow_mut();
            let own = all
                .iter_mut()
                .find(|(it, _)| std::ptr::eq(*it, self) && !Alarm::is_ringing());
            own.map(|(_, has_called)| *has_called = true)
        });
        match refused {
            Ok(Some(())) => Err(BadInput::InsideTransaction),
            _ => Ok(()),
        }
    }
}

//! Binds what waits in memory to digests, so that a change to it is found before it is used.
//!
//! The rule is that nothing of a request or of its answer waits unbound: for the store, for the
//! tier's disk or for a client. Work that never waits is trusted like the stack, and hashes nothing.
//!
//! [`Held`] and [`Buffer`] hash each part once when it first waits, and again when it is used. Each
//! digest covers the part's place, so that an earlier part does not fit even with its own digest.
//! Whoever waits keeps a [`sum`] of the places, and of any state that is small.

mod buffer;
mod queue;

use std::hash::{BuildHasher, Hash, RandomState};
use std::hint::black_box;
use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use siphasher::sip128::{Hasher128, SipHasher24};

pub(crate) use self::buffer::Buffer;
pub(crate) use self::queue::Held;

pub(crate) type Digest = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("integrity failure: a request or its answer changed while it waited")]
pub(crate) struct Altered;

impl Altered {
    pub(crate) fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

impl From<Altered> for io::Error {
    fn from(altered: Altered) -> Self {
        Self::other(altered)
    }
}

/// The hasher of every digest. It takes the encoding that [`Hash`] gives, which has every field and is
/// free of prefixes. As for the store's leases, SipHash under a secret key is the MAC for short notes.
pub(crate) type Sum = SipHasher24;

static KEYED: LazyLock<Sum> = LazyLock::new(|| {
    let secret = RandomState::new();
    Sum::new_with_keys(secret.hash_one(0), secret.hash_one(1))
});

/// Something that can be made ready for a wait.
pub(crate) trait Hold {
    /// Binds the parts that are not bound yet, and adds the rest of its state to `sum`.
    fn hold(&mut self, sum: &mut Sum);
}

impl<T: Hash + ?Sized> Hold for &T {
    fn hold(&mut self, sum: &mut Sum) {
        // The compiler may assume that what lies behind a shared reference stays as it is.
        black_box(*self).hash(sum);
    }
}

impl<T: Hold> Hold for &mut T {
    fn hold(&mut self, sum: &mut Sum) {
        T::hold(self, sum);
    }
}

impl<A: Hold, B: Hold> Hold for (A, B) {
    fn hold(&mut self, sum: &mut Sum) {
        self.0.hold(sum);
        self.1.hold(sum);
    }
}

pub(crate) fn sum(mut held: impl Hold) -> Digest {
    let mut sum = *KEYED;
    held.hold(&mut sum);
    sum.finish128().as_bytes()
}

/// Makes a call that may block.
pub(crate) fn during<T>(mut held: impl Hold, call: impl FnOnce() -> T) -> Result<T, Altered> {
    let (before, returned) = (sum(&mut held), call());
    (sum(held) == before).then_some(returned).ok_or(Altered)
}

/// Awaits `future`. If that is ready at once, nothing is hashed.
pub(crate) fn across<F: Future + Unpin>(
    held: impl Hold,
    mut future: F,
) -> impl Future<Output = Result<F::Output, Altered>> {
    polling(held, move |_, context| Pin::new(&mut future).poll(context))
}

/// Like [`across`], for a wait that itself works on `held`.
pub(crate) fn polling<H: Hold, T>(
    mut held: H,
    mut poll: impl FnMut(&mut H, &mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = Result<T, Altered>> {
    // Noise could turn an `Option` into `None`.
    const NOT_YET: Digest = [0; 16];
    let mut kept = NOT_YET;
    std::future::poll_fn(move |context| {
        if kept != NOT_YET && kept != sum(&mut held) {
            return Poll::Ready(Err(Altered));
        }
        let polled = poll(&mut held, context);
        if polled.is_pending() {
            kept = sum(&mut held);
        }
        polled.map(Ok)
    })
}

/// A position in a queue or a stream. Each starts at random, so that no two share their places.
#[derive(Clone, Copy, Hash)]
struct Place(u64);

impl Default for Place {
    fn default() -> Self {
        Self(RandomState::new().hash_one(()))
    }
}

impl Place {
    fn plus(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset as u64))
    }

    fn bind(self, part: &(impl Hash + ?Sized)) -> Digest {
        sum((&self, part))
    }
}

#[cfg(test)]
mod tests;

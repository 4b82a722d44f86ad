//! The future that each `_async` call returns.

use std::pin::Pin;
use std::task::{Context, Poll};

/// A call to a [`Store`](crate::Store) that is under way. It needs no particular runtime, and borrows nothing.
///
/// A write is queued when its future is made, so writes keep the order of their calls, and dropping
/// the future does not cancel the write. A read begins when its future is first polled.
#[derive(derive_more::Debug)]
#[must_use = "only the future tells whether the call worked"]
#[debug("Pending {{ .. }}")]
pub struct Pending<T>(Pin<Box<dyn Future<Output = T> + Send>>);

impl<T> Pending<T> {
    pub(crate) fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(context)
    }
}

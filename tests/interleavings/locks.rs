//! What the shell uses of `parking_lot`, `crossbeam` and `pollster`, on top of shuttle.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use shuttle::sync;
pub use shuttle::sync::{
    RwLock as ShardedLock, RwLockReadGuard as ShardedLockReadGuard,
    RwLockWriteGuard as ShardedLockWriteGuard,
};

#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

/// It is empty while its thread waits for a [`Condvar`].
pub struct MutexGuard<'a, T>(Option<sync::MutexGuard<'a, T>>, &'a Mutex<T>);

impl<T> Mutex<T> {
    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap()
    }

    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()), self)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard(Some(self.0.try_lock().ok()?), self))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlock_fair(_guard: Self) {}
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

#[derive(Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, test: impl FnMut(&mut T) -> bool) {
        guard.0 = Some(self.0.wait_while(guard.0.take().unwrap(), test).unwrap());
    }

    /// It never times out, since that would hide a lost wake-up.
    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        test: impl FnMut(&mut T) -> bool,
        _: Duration,
    ) -> bool {
        self.wait_while(guard, test);
        false
    }

    /// It times out as soon as its thread runs again.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) {
        guard.0 = None;
        shuttle::thread::yield_now();
        *guard = guard.1.lock();
    }
}

pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    shuttle::future::block_on(future.into_future())
}

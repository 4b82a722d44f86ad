//! Faults on cue, so that a service can test how it handles them.
//!
//! A [`Kit`] stands in for a store's host, disk and witness, all in this process's memory. The
//! store is the real one, and so is each error. Its Auth VM is simulated under a software Secure
//! Processor, so it protects nothing: **turn the feature `test-kit` on for tests only.**
//!
//! ```toml
//! [dev-dependencies]
//! kvsev = { version = "0.1", features = ["test-kit"] }
//! ```
//!
//! Have your service take a [`Builder`] or a store, and give it the kit's:
//!
//! ```
//! use kvsev::{Remedy, testing::Kit};
//!
//! let kit = Kit::new()?;
//! let store = kit.builder().directory("data").create()?;
//!
//! kit.fill_disk();
//! let error = store.insert("motd", "hello").unwrap_err();
//! assert!(matches!(error.remedy(), Remedy::Retry));
//!
//! kit.heal();
//! store.insert("motd", "hello")?;
//! # Ok::<(), kvsev::Error>(())
//! ```
//!
//! [`garble`] and [`Memory`] damage a store's memory, and need no kit. Where a call takes a
//! [`Store`], an [`AsyncStore`](crate::AsyncStore) gives its [`blocking`](crate::AsyncStore::blocking) one.
//!
//! | To get | Call | It needs | End it with |
//! |---|---|---|---|
//! | `Damaged` | [`garble`], [`Memory::put_back`] | | [`Harm::undo`], or [`Store::repair`] |
//! | `AuthVmLost` | [`Kit::lose_auth_vm`] | | [`Kit::heal`], and with no witness [`Store::recover`] |
//! | `Indeterminate` | [`Kit::interrupt_next_write`] | | [`Kit::heal`] |
//! | `NotApplied` | [`Kit::fill_disk`], [`Kit::fail_disk`] | a directory | [`Kit::heal`] |
//! | `Unavailable` | [`Kit::cut_off_witness`] | a witness | [`Kit::heal`] |
//! | `Superseded` | [`Kit::supersede`] | a witness | nothing |
//! | `Superseded` | `build` on [`Kit::clone_machine`] | a witness and a directory | going on with the clone |
//!
//! Unlike a real machine, a kit has no daemon, so no Auth VM vouches for a reopening. Its disk never loses what
//! was not synced. Its store has no leases, under which reads would go on for a moment after a fault.

mod disk;
mod host;
mod memory;
mod unfit;
mod witness;

use std::io::ErrorKind;
use std::sync::Arc;

use self::disk::TestDisk;
use self::host::TestHost;
pub use self::memory::{Harm, Memory, garble};
pub use self::unfit::Unfit;
use self::witness::TestWitness;
use crate::builder::Builder;
use crate::error::{Error, Outcome};
use crate::owner_key::OwnerKey;
use crate::store::Store;

/// One machine for one store, which outlives each opening of it. Clones are the same machine.
///
/// A fault lasts until [`heal`](Self::heal), even across a reopening.
#[derive(Clone, derive_more::Debug)]
#[debug("Kit {{ .. }}")]
pub struct Kit {
    host: TestHost,
    disk: TestDisk,
    witness: Option<Arc<TestWitness>>,
    key: OwnerKey,
}

impl Kit {
    /// A machine with no witness. A durable store reopens there with [`Builder::expect_head`].
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            host: TestHost::new()?,
            disk: TestDisk::default(),
            witness: None,
            key: OwnerKey::generate()?,
        })
    }

    /// A machine whose store has a witness, and so reopens and replaces a lost Auth VM by itself.
    pub fn with_witness() -> Result<Self, Error> {
        let witness = Some(Arc::default());
        Self::new().map(|kit| Self { witness, ..kit })
    }

    /// The settings of this machine's store: its host, its owner key and any witness.
    ///
    /// Any [`directory`](Builder::directory) lies on the kit's disk, and not on the real one. The
    /// store has no leases, so that the very next read meets a fault.
    pub fn builder(&self) -> Builder {
        let builder = (Store::builder().host(Arc::new(self.host.clone())))
            .pin_software_sp(self.host.pin)
            .danger_disk(Arc::new(self.disk.clone()))
            .owner_key(self.key.clone())
            .without_leases();
        match self.witness.clone() {
            Some(witness) => builder.witness(witness),
            None => builder,
        }
    }

    /// Ends the Auth VM as a restart of its host does, and has no other start until [`heal`](Self::heal).
    ///
    /// Reads give [`Error::AuthVmLost`]. So do writes, but for one that is first to meet the loss,
    /// which may be indeterminate.
    ///
    /// ```
    /// # use kvsev::{Error, testing::Kit};
    /// let kit = Kit::new()?;
    /// let store = kit.builder().build()?;
    /// let head = store.head()?;
    ///
    /// kit.lose_auth_vm();
    /// assert!(matches!(store.get("motd"), Err(Error::AuthVmLost(_))));
    ///
    /// kit.heal();
    /// store.recover(&head)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lose_auth_vm(&self) {
        self.host.restart();
    }

    /// Has the next write that changes anything give [`Error::Indeterminate`], by losing the replies
    /// to its handover. After [`heal`](Self::heal), it resolves to `outcome`.
    ///
    /// For [`Outcome::NotApplied`], the store first goes on by one empty epoch, and the next write may
    /// be declined once even if `heal` comes first. That outcome is refused with a witness, which commits
    /// a write before its handover.
    ///
    /// ```
    /// # use kvsev::{Error, Outcome, testing::Kit};
    /// let kit = Kit::new()?;
    /// let store = kit.builder().build()?;
    ///
    /// kit.interrupt_next_write(&store, Outcome::NotApplied)?;
    /// let Err(Error::Indeterminate(write)) = store.insert("motd", "hello") else { panic!() };
    ///
    /// kit.heal();
    /// assert_eq!(store.resolve(&write)?, Outcome::NotApplied);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn interrupt_next_write(&self, store: &Store, outcome: Outcome) -> Result<(), Unfit> {
        let head = store.head()?;
        if head.store_id() != self.key.store_id() {
            return Err(Unfit::OtherStore);
        }
        if outcome == Outcome::NotApplied {
            if self.witness.is_some() {
                return Err(Unfit::HasWitness);
            }
            // The store may hold a sound successor already. A new line drops that.
            store.recover(&head)?;
        }
        self.host.interrupt(outcome);
        Ok(())
    }

    /// Moves the witness one epoch on, as another copy's opening does. The store then stops for
    /// good with [`Error::Superseded`], and its files no longer open.
    ///
    /// To go on with that other copy, make a real one with [`clone_machine`](Self::clone_machine).
    pub fn supersede(&self) -> Result<(), Unfit> {
        self.witness()?.move_on()
    }

    /// Another machine, with a copy of the disk as it is now, the same key and the same witness.
    ///
    /// Opening the store there takes it over. If the original has written since, it is a rollback.
    ///
    /// ```
    /// # use kvsev::{Error, testing::Kit};
    /// let kit = Kit::with_witness()?;
    /// let original = kit.builder().directory("data").create()?;
    ///
    /// let copy = kit.clone_machine()?.builder().directory("data").build()?;
    /// assert!(matches!(original.get("motd"), Err(Error::Superseded(_))));
    /// copy.insert("motd", "hello")?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clone_machine(&self) -> Result<Self, Error> {
        Ok(Self {
            host: TestHost::new()?,
            disk: self.disk.copy(),
            ..self.clone()
        })
    }

    /// Has the disk take no more bytes. Writes give [`Error::NotApplied`], and reads go on.
    ///
    /// This disk keeps no reserve, so unlike on a real one, removals and openings fail too.
    pub fn fill_disk(&self) {
        self.disk.set_fault(Some(ErrorKind::StorageFull));
    }

    /// Has the disk fail every read, write and sync. The store's writes give [`Error::NotApplied`],
    /// and its reads go on.
    pub fn fail_disk(&self) {
        self.disk.set_fault(Some(ErrorKind::Other));
    }

    /// Has the witness turn every request away. Reads give [`Error::Unavailable`], and writes
    /// that or [`Error::NotApplied`].
    pub fn cut_off_witness(&self) -> Result<(), Unfit> {
        self.witness().map(|witness| witness.set_away(true))
    }

    /// Makes the host, the disk and the witness work again. What is lost or superseded stays so.
    ///
    /// A store notices that its witness is back at its next read, and replaces a lost Auth VM
    /// through it at its next write. Left alone, it does both within a moment.
    pub fn heal(&self) {
        self.disk.set_fault(None);
        (self.witness.iter()).for_each(|witness| witness.set_away(false));
        self.host.heal();
    }

    fn witness(&self) -> Result<&TestWitness, Unfit> {
        self.witness.as_deref().ok_or(Unfit::NoWitness)
    }
}

//! A record of the latest head on other machines, which no replay of this one can reach.

mod interval;
mod seat;
mod watch;

use sha2::{Digest, Sha256};

pub(crate) use self::seat::Incumbency;
pub use self::seat::{Bid, Occupant, Seat};
pub(crate) use self::watch::{Reading, Turn, Watch};
use crate::error::WitnessError;
use crate::head::Head;

/// One register on other machines, which holds a store's latest head. `kvsev-etcd` has one.
///
/// Both calls must be linearizable, must return within a deadline, and must send `challenge` to the
/// witness and take [`Testimony::echo`] from its authenticated reply. The state of a TLS connection
/// is rewound with the store's memory, so TLS alone does not make a reply fresh. Unless the store has
/// leases, its reads wait for a [`read`](Self::read), which those that wait together share.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use kvsev::{Head, Store, Testimony, Witness, WitnessError, WitnessRecord};
///
/// /// For a test. A real witness lives on other machines.
/// #[derive(Default)]
/// struct Register(Mutex<Option<WitnessRecord>>);
///
/// impl Witness for Register {
///     fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
///         Ok(Testimony::new(*self.0.lock().unwrap(), challenge))
///     }
///
///     fn swap(
///         &self,
///         expected: Option<&Head>,
///         new: &WitnessRecord,
///         challenge: [u8; 16],
///     ) -> Result<Testimony, WitnessError> {
///         let mut record = self.0.lock().unwrap();
///         if record.as_ref().map(|record| &record.head) == expected {
///             *record = Some(*new);
///         }
///         Ok(Testimony::new(*record, challenge))
///     }
/// }
///
/// let witness = Arc::new(Register::default());
/// let store = Store::builder().simulated().witness(witness.clone()).build()?;
/// store.insert("motd", "hello")?;
/// let head = store.head()?;
/// assert_eq!(witness.0.lock().unwrap().unwrap().head, head);
/// # Ok::<(), kvsev::Error>(())
/// ```
pub trait Witness: Send + Sync {
    /// Returns what the register holds.
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError>;

    /// Puts `new` in the register if that holds the head `expected`, or with `None` nothing.
    /// Returns what it holds afterwards, in either case.
    ///
    /// No head comes back once it has been left, so a swap may be sent any number of times. A
    /// transaction that changes nothing swaps a head for itself, and its new mark must be stored too.
    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError>;

    /// The share of its storage that the witness has used, from 0 to 1, if it has a limit and has
    /// said. It is for monitoring, and must return at once.
    fn fullness(&self) -> Option<f64> {
        None
    }

    /// A new candidate's way to the primary's seat. Without one, the store can have no
    /// [standby](crate::Standby).
    fn seat(&self) -> Option<Box<dyn Seat>> {
        None
    }
}

/// What a [`Witness`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WitnessRecord {
    /// The latest committed head.
    pub head: Head,
    /// Drawn for the swap that put it there. Two copies of a store that make the same write reach
    /// the same head, and this tells which of them won. It also says whether the winner has leases.
    pub mark: [u8; 16],
}

impl WitnessRecord {
    /// A record as a witness has stored it.
    pub fn new(head: Head, mark: [u8; 16]) -> Self {
        Self { head, mark }
    }
}

/// A [`Witness`]'s reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Testimony {
    /// What the register holds.
    pub record: Option<WitnessRecord>,
    /// The challenge, as the reply gave it back.
    pub echo: [u8; 16],
    /// Which register answered, if it says. See [`of_register`](Self::of_register).
    pub register: Option<[u8; 32]>,
}

impl Testimony {
    /// A reply as the witness sent it.
    pub fn new(record: Option<WitnessRecord>, echo: [u8; 16]) -> Self {
        Self {
            record,
            echo,
            register: None,
        }
    }

    /// Names the register that answered, by bytes that no other has, such as its cluster's id and its
    /// key. A durable store records that, and then refuses another register even if it holds a copy
    /// of the head.
    #[must_use]
    pub fn of_register(mut self, name: impl AsRef<[u8]>) -> Self {
        self.register = Some(Sha256::digest(name).into());
        self
    }
}

//! What crosses the mailbox.
//!
//! A request is a [`Kind`] and its body. The greeting and each reply are an [outcome](status): a
//! status byte and, after a zero, a body. The body of a sealed reply is an outcome again, and only
//! that one is authentic.

#![allow(missing_debug_implementations, reason = "these hold secrets")]

use snp_mailbox::MAX_MESSAGE;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

/// What a sealed text starts with.
pub type Salt = [u8; 32];

pub(crate) const TAG_LEN: usize = 16;

/// How much longer a sealed text is than its body.
pub const OVERHEAD: usize = size_of::<Salt>() + TAG_LEN;

/// Why the vault did not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Refusal {
    /// The request cannot be parsed, or is out of turn.
    Malformed = 1,
    /// A tag does not verify.
    NotAuthentic,
    /// No key has that handle.
    UnknownKey,
    /// The key is for something else.
    WrongPurpose,
    /// The bytes are no key of that algorithm.
    BadKey,
    /// The data is not whole cipher blocks.
    PartialBlock,
    /// Every place for a key is taken.
    Full,
    /// The generator failed.
    NoEntropy,
    /// The Secure Processor gave no report or no key.
    NoSecureProcessor,
}

/// The byte that stands for an outcome.
pub fn status<T>(outcome: &Result<T, Refusal>) -> u8 {
    outcome.as_ref().map_or_else(|&it| it as u8, |_| 0)
}

/// The outcome that a byte stands for.
pub fn outcome(status: u8) -> Result<(), Refusal> {
    match status {
        0 => Ok(()),
        _ => Err(Refusal::try_read_from_bytes(&[status]).unwrap_or(Refusal::Malformed)),
    }
}

/// The first byte of a request.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// A [`Hello`], sealed to the key in the vault's report. The reply is a [`Welcome`].
    Hello = 1,
    /// A [`Command`] and its argument, sealed under the session key.
    Command,
    /// A [`Doorbell`], in the clear.
    Doorbell,
}

/// Starts a vault's one session.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Hello {
    /// What HOST_DATA commits to.
    pub share: [u8; 32],
    /// The session key.
    pub session: [u8; 32],
    /// Unless this is 1, the vault never looks at its shared memory.
    pub uses_blocks: u8,
}

/// The answer to a [`Hello`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Welcome {
    /// 1 if the keys lie in memory from `memfd_secret`.
    pub secret_memory: u8,
}

/// Has the vault run the calls in a shared block.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Doorbell {
    /// Which block.
    pub block: U32,
    /// How many of its bytes are calls.
    pub len: U32,
}

/// What a [`Command`] asks for.
#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Order {
    /// Makes a key of the algorithm in the argument. Gives a [`NewKey`].
    Generate = 1,
    /// Takes a [`Material`], sealed to the key in the vault's report. Gives a [`NewKey`].
    Import,
    /// Takes a [`Wrapped`]. Gives a [`NewKey`].
    Unwrap,
    /// Gives the subject as a [`Wrapped`].
    Wrap,
    /// Erases the subject.
    Destroy,
    /// Writes a piece to the private block, at the subject's offset.
    Put,
    /// Writes the last piece, runs the block's calls and gives its first piece.
    Run,
    /// Gives the piece at the subject's offset.
    Get,
}

/// The start of a sealed request.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Command {
    /// Greater than that of any earlier command.
    pub sequence: U64,
    /// The salt of the last reply. It ties a block's pieces together, even if the vault is rewound.
    pub follows: Salt,
    /// An [`Order`].
    pub order: u8,
    /// A key's handle, or an offset.
    pub subject: U64,
}

/// The most of a block that one command or reply carries.
pub const PIECE: usize = (MAX_MESSAGE - 1 - OVERHEAD - size_of::<Command>()) / 8 * 8;

/// A key and its purpose.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Material {
    /// An [`Algorithm`](crate::Algorithm).
    pub algorithm: u8,
    /// The key, padded with zeros.
    pub bytes: [u8; 64],
}

/// What a client learns of a key.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct NewKey {
    /// Its name in this vault.
    pub handle: U64,
    /// An [`Algorithm`](crate::Algorithm).
    pub algorithm: u8,
    /// A signing key's public key, padded with zeros.
    pub public: [u8; 65],
}

/// A key as it is stored outside the vault.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Wrapped {
    /// [`Wrapped::HEADER`].
    pub header: [u8; 8],
    /// A sealed [`Material`].
    pub text: [u8; OVERHEAD + size_of::<Material>()],
}

impl Wrapped {
    /// The format's name and version.
    pub const HEADER: [u8; 8] = *b"KVSEVWK\x01";
}

const _: () = assert!(size_of::<Wrapped>() == 121);

//! The header of every packet, and what its opcode asks for.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::command::Mode;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) magic: u8,
    pub(super) opcode: u8,
    pub(super) key_len: U16,
    pub(super) extras_len: u8,
    pub(super) data_type: u8,
    pub(super) status: U16,
    pub(super) body_len: U32,
    pub(super) opaque: U32,
    pub(super) cas: U64,
}

const _: () = assert!(size_of::<Header>() == 24);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Verb {
    Get { with_key: bool },
    GetAndTouch { with_key: bool },
    Touch,
    Store(Mode),
    Delete,
    Count { down: bool },
    Flush,
    Stat,
    Noop,
    Version,
    Quit,
    Unknown,
}

impl Verb {
    /// The verb, and whether the opcode is its quiet one.
    pub(super) fn of(opcode: u8) -> (Self, bool) {
        let verb = match opcode {
            0x00 | 0x09 => Self::Get { with_key: false },
            0x0c | 0x0d => Self::Get { with_key: true },
            0x1d | 0x1e => Self::GetAndTouch { with_key: false },
            0x23 | 0x24 => Self::GetAndTouch { with_key: true },
            0x1c => Self::Touch,
            0x01 | 0x11 => Self::Store(Mode::Set),
            0x02 | 0x12 => Self::Store(Mode::Add),
            0x03 | 0x13 => Self::Store(Mode::Replace),
            0x0e | 0x19 => Self::Store(Mode::Append),
            0x0f | 0x1a => Self::Store(Mode::Prepend),
            0x04 | 0x14 => Self::Delete,
            0x05 | 0x15 => Self::Count { down: false },
            0x06 | 0x16 => Self::Count { down: true },
            0x07 | 0x17 => Self::Quit,
            0x08 | 0x18 => Self::Flush,
            0x0a => Self::Noop,
            0x0b => Self::Version,
            0x10 => Self::Stat,
            _ => Self::Unknown,
        };
        let quiet = matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24);
        (verb, quiet)
    }
}

use std::fmt;

use super::error::{Damage, Fault};
use crate::Root;

/// An answer that is right if [`root`](Self::root) is the current root, and worthless otherwise.
#[must_use = "an answer means nothing until it is confirmed"]
pub struct Unconfirmed<T> {
    answer: T,
    root: Root,
    key: Key,
}

/// What a refusal would name. Few answers are refused, so a short key is not worth an allocation.
enum Key {
    Short(u8, [u8; 62]),
    Other(Option<Box<[u8]>>),
}

impl<T> Unconfirmed<T> {
    pub(super) fn new(answer: T, root: Root) -> Self {
        Self {
            answer,
            root,
            key: Key::Other(None),
        }
    }

    pub(super) fn about(key: &[u8], answer: T, root: Root) -> Self {
        let mut short = [0; 62];
        let key = match (short.get_mut(..key.len()), u8::try_from(key.len())) {
            (Some(bytes), Ok(len)) => {
                bytes.copy_from_slice(key);
                Key::Short(len, short)
            }
            _ => Key::Other(Some(key.into())),
        };
        Self { answer, root, key }
    }

    /// The root that the bytes behind this answer hash to.
    pub fn root(&self) -> Root {
        self.root
    }

    /// The answer, if it was read under `trusted`.
    pub fn confirm(self, trusted: &Root) -> Result<T, Damage> {
        if self.root == *trusted {
            Ok(self.answer)
        } else {
            Err(match self.key {
                Key::Short(len, bytes) => Fault::Root.at(&bytes[..len.into()]),
                Key::Other(key) => Fault::Root.at_known(key),
            })
        }
    }
}

impl<T> fmt::Debug for Unconfirmed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unconfirmed")
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

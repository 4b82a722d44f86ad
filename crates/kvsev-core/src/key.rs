//! The key under which a store leaves notes to itself in untrusted memory.

use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

pub(crate) type Tag = [u8; 16];

/// A rule of the leases that the attack lab and the model check can take out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "danger-weaken"), expect(unreachable_pub))]
pub enum Check {
    /// A lease ends at its deadline.
    Deadline,
    /// It serves only from its start.
    NotBefore,
    /// It ends with its era.
    Era,
    /// Its tag covers its root and its epoch.
    Root,
    /// Its tag covers its start and its deadline.
    Times,
    /// A tag covers what an epoch's lengths follow from.
    Length,
    /// It runs from the question, and not from the answer.
    Start,
    /// A writer waits for it.
    Wait,
    /// That wait runs from the successor's confirmation, and not from the commit's start.
    WaitFromSuccessor,
}

/// SipHash-2-4 with 128 bits, since every read checks a tag and HMAC would be slow. Each kind of note has
/// a length of its own, which keeps the kinds apart.
#[derive(Clone)]
pub(crate) struct Key {
    secret: [u8; 16],
    #[cfg(feature = "danger-weaken")]
    pub(crate) without: Option<Check>,
}

impl Key {
    pub(crate) fn new(secret: [u8; 16]) -> Self {
        Self {
            secret,
            #[cfg(feature = "danger-weaken")]
            without: None,
        }
    }

    #[inline]
    pub(crate) fn tag(&self, note: &[u8]) -> Tag {
        (SipHasher24::new_with_key(&self.secret).hash(note)).as_bytes()
    }

    /// The tag of a note in parts, whose first tells where the others end.
    pub(crate) fn tag_parts(&self, parts: &[&[u8]]) -> Tag {
        let mut hasher = SipHasher24::new_with_key(&self.secret);
        parts.iter().for_each(|part| hasher.write(part));
        hasher.finish128().as_bytes()
    }

    #[inline]
    pub(crate) fn has_tagged(&self, note: &[u8], tag: Tag) -> bool {
        u128::from_ne_bytes(self.tag(note)) == u128::from_ne_bytes(tag)
    }

    /// Always false, unless the feature `danger-weaken` is on.
    #[inline]
    pub(crate) fn lacks(&self, _check: Check) -> bool {
        #[cfg(feature = "danger-weaken")]
        return self.without == Some(_check);
        #[cfg(not(feature = "danger-weaken"))]
        false
    }
}

//! What a log says of one epoch.

use std::collections::BTreeSet;

use zerocopy::{FromBytes, IntoBytes};

use super::chunker::Chunker;
use super::edit::Edit;
use crate::auth_vms::LineTerms;
use crate::error::Error;
use crate::head::Head;

const NEW_LINE_OF_VERSION_1: u8 = 1;
const WRITES: u8 = 2;
const CLEAR_AND_WRITES: u8 = 3;
const NEW_LINE: u8 = 4;

/// So many bytes that a patch keeps count as one of log. They are only copied and hashed, which is
/// several times as fast as replaying small writes.
const KEPT_PER_BYTE: u64 = 8;

/// How a head came about.
pub(crate) enum Record<'a> {
    NewLine(Box<LineTerms>),
    Renewal {
        /// Whether the writes apply to an empty map, and not to the last version.
        clear_first: bool,
        /// In the order in which the map took them.
        list: Vec<Edit<'a>>,
    },
}

impl<'a> Record<'a> {
    /// Puts all but the head, which comes last so that the rest can be written while it is computed.
    pub(crate) fn encode(&self, out: &mut Chunker<'_>) -> Result<(), Error> {
        let (clear_first, list) = match self {
            Self::NewLine(terms) => {
                out.put(&[NEW_LINE])?;
                return out.put(terms.as_bytes());
            }
            Self::Renewal { clear_first, list } => (clear_first, list),
        };
        out.put(&[match clear_first {
            true => CLEAR_AND_WRITES,
            false => WRITES,
        }])?;
        list.iter().try_for_each(|edit| edit.encode(out))
    }

    /// What its patches cost an opening beyond their size, in bytes of log.
    pub(crate) fn patch_cost(&self) -> u64 {
        match self {
            Self::NewLine(_) => 0,
            Self::Renewal { list, .. } => {
                (list.iter().map(|edit| edit.kept as u64 / KEPT_PER_BYTE)).sum()
            }
        }
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<(Head, Self)> {
        let (rest, head) = auth_protocol::Head::read_from_suffix(bytes).ok()?;
        let (&kind, mut rest) = rest.split_first()?;
        let clear_first = match kind {
            NEW_LINE | NEW_LINE_OF_VERSION_1 => {
                let (terms, rest) = LineTerms::decode(rest, kind == NEW_LINE)?;
                let is_sound = rest.is_empty() && terms.is_intact();
                return is_sound.then(|| (Head::from(head), Self::NewLine(Box::new(terms))));
            }
            WRITES => false,
            CLEAR_AND_WRITES => true,
            _ => return None,
        };
        let (mut list, mut patched) = (Vec::new(), BTreeSet::new());
        while !rest.is_empty() {
            let edit = Edit::decode(&mut rest)?;
            // With one patch for a key, a record stands for no more than itself and the map.
            if edit.kept > 0 && (clear_first || !patched.insert(edit.write.key)) {
                return None;
            }
            list.push(edit);
        }
        Some((Head::from(head), Self::Renewal { clear_first, list }))
    }
}

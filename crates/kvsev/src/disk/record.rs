//! What a log says of one epoch.

use kvsev_merkle::Write;
use zerocopy::{FromBytes, IntoBytes};

use super::chunker::Chunker;
use crate::anchor::LineTerms;
use crate::error::Error;
use crate::head::Head;

const NEW_LINE_OF_VERSION_1: u8 = 1;
const WRITES: u8 = 2;
const CLEAR_AND_WRITES: u8 = 3;
const NEW_LINE: u8 = 4;
/// In place of a value's length.
const REMOVAL: u32 = u32::MAX;

/// How a head came about.
pub(crate) enum Record<'a> {
    NewLine(Box<LineTerms>),
    Renewal {
        /// Whether the writes apply to an empty map, and not to the last version.
        clear_first: bool,
        /// In the order in which the map took them.
        list: Vec<Write<'a>>,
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
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a batch's limit");
        for write in list {
            let lengths = [length(write.key), write.value.map_or(REMOVAL, length)];
            out.put(lengths.map(u32::to_le_bytes).as_flattened())?;
            out.put(write.key)?;
            out.put(write.value.unwrap_or_default())?;
        }
        Ok(())
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<(Head, Self)> {
        let (rest, head) = auth_protocol::Head::read_from_suffix(bytes).ok()?;
        let (&kind, mut rest) = rest.split_first()?;
        let clear_first = match kind {
            NEW_LINE | NEW_LINE_OF_VERSION_1 => {
                let (terms, rest) = LineTerms::decode(rest, kind == NEW_LINE)?;
                let is_sound = rest.is_empty() && terms.is_intact();
                return is_sound.then(|| (Head(head), Self::NewLine(Box::new(terms))));
            }
            WRITES => false,
            CLEAR_AND_WRITES => true,
            _ => return None,
        };
        let mut list = Vec::new();
        while !rest.is_empty() {
            let lengths = rest.split_off(..8)?.as_chunks().0;
            let [key_len, value_len] = [lengths[0], lengths[1]].map(u32::from_le_bytes);
            let key = rest.split_off(..key_len as usize)?;
            let value = match value_len {
                REMOVAL => None,
                len => Some(rest.split_off(..len as usize)?),
            };
            list.push(Write { key, value });
        }
        Some((Head(head), Self::Renewal { clear_first, list }))
    }
}

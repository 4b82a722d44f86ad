//! The last state of its store that a tier has seen. Copies of a store share the tier's id, and each
//! would take the other's values for free space.

use kvsev::Head;

const COUNT: usize = 5;

/// A count of the store's writes, big-endian, and the start of its root. Openings change neither.
pub(super) type Stamp = [u8; 8];
/// No store has opened the tier yet.
pub(super) const NONE: Stamp = [0; 8];

pub(super) fn of(head: &Head) -> Stamp {
    // An opening adds an epoch, but a line too.
    let writes = head.epoch().saturating_add(1).saturating_sub(head.line());
    let mut stamp = (writes << (8 * (8 - COUNT))).to_be_bytes();
    stamp[COUNT..].copy_from_slice(&head.root().as_bytes()[..8 - COUNT]);
    stamp
}

#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    Current,
    /// An old copy of the tier, or one whose last stamps a crash has lost.
    Behind,
    /// A copy of the store has gone further with it, or another way.
    Overtaken,
}

/// `history` has the stamps of the heads that the store remembers, oldest first.
pub(super) fn standing(found: Stamp, history: &[Stamp]) -> Standing {
    let is_forgotten = (history.first()).is_some_and(|first| found[..COUNT] < first[..COUNT]);
    if history.last() == Some(&found) {
        Standing::Current
    } else if found == NONE || is_forgotten || history.contains(&found) {
        Standing::Behind
    } else {
        Standing::Overtaken
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Behind, Current, Overtaken};
    use super::*;

    #[test]
    fn only_a_stamp_on_the_stores_own_way_passes() {
        let stamp = |count, root| [0, 0, 0, 0, count, root, 0, 0];
        let history = [stamp(5, 1), stamp(6, 2), stamp(7, 3)];
        for (found, expected) in [
            (stamp(7, 3), Current),
            (stamp(5, 1), Behind),
            (stamp(4, 9), Behind),
            (NONE, Behind),
            (stamp(5, 0), Overtaken),
            (stamp(7, 2), Overtaken),
            (stamp(8, 3), Overtaken),
        ] {
            assert_eq!(standing(found, &history), expected, "{found:?}");
        }
    }
}

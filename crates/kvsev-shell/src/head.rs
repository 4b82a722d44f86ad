//! The name of one version of a store, and the names of those before it.

use std::collections::VecDeque;

use kvsev_receipt::MAX_EARLIER_HEADS;
pub use kvsev_receipt::{Head, ParseHeadError};

/// Enough for a reader who looks in now and then, in under 30 KiB.
const RECENT_HEADS: usize = 256;

/// The heads before the current one, oldest first. They are checked when they are used.
#[derive(Clone, Default)]
pub(crate) struct Earlier(pub(crate) VecDeque<Head>);

impl Earlier {
    /// Notes that the store has moved on from `head`.
    pub(crate) fn passed(&mut self, head: Head) {
        if self.0.len() >= MAX_EARLIER_HEADS {
            self.0.pop_front();
        }
        self.0.push_back(head);
    }

    /// How many lie from epoch `since` on, or else are recent. Heads that cannot get there are of no use.
    pub(crate) fn count(&self, since: Option<u64>, current: &Head) -> usize {
        let kept = self.0.len();
        since.map_or(kept.min(RECENT_HEADS), |since| {
            let count = usize::try_from(current.epoch().saturating_sub(since));
            count.ok().filter(|&count| count <= kept).unwrap_or(0)
        })
    }

    pub(crate) fn last(&self, count: usize) -> impl Iterator<Item = Head> {
        self.0.range(self.0.len().saturating_sub(count)..).copied()
    }

    /// Whether each of them, and then `last`, names the head before it.
    pub(crate) fn lead_to(&self, last: &Head) -> bool {
        let mut pairs = self.0.iter().zip(self.0.iter().skip(1).chain([last]));
        pairs.all(|(one, next)| one.as_ref().hash() == next.as_ref().previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_bounded_and_gives_nothing_past_its_end() {
        let mut earlier = Earlier::default();
        let mut head = Head::from(auth_protocol::Head::first([0; 32], [0; 32]));
        for _ in 0..MAX_EARLIER_HEADS + 10 {
            earlier.passed(head);
            head = Head::from(head.as_ref().renewed([0; 32]).unwrap());
        }
        let since = |epoch| Vec::from_iter(earlier.last(earlier.count(Some(epoch), &head)));
        assert_eq!(since(10).len(), MAX_EARLIER_HEADS);
        assert_eq!(since(10)[0].epoch(), 10);
        assert_eq!(since(head.epoch() - 1).len(), 1);
        for out_of_reach in [9, head.epoch(), u64::MAX] {
            assert!(since(out_of_reach).is_empty());
        }
        assert_eq!(earlier.count(None, &head), RECENT_HEADS);
    }
}

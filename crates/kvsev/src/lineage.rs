//! Where the current head comes from. It lies in untrusted memory, and is checked when it is used.

use std::collections::VecDeque;
use std::sync::Arc;

use kvsev_receipt::MAX_EARLIER_HEADS;
use kvsev_receipt::issue::LineEvidence;

use crate::head::Head;

/// Enough for a reader who looks in now and then, in under 30 KiB.
const RECENT_HEADS: usize = 256;

/// How far back a receipt's earlier heads go.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Recent,
    Since(u64),
}

/// What the attestation of a line's first Auth VM showed, and the heads before the current one.
#[derive(Clone)]
pub(crate) struct Lineage {
    pub(crate) evidence: Arc<LineEvidence>,
    pub(crate) software_sp_pin: Option<[u8; 32]>,
    pub(crate) earlier: VecDeque<Head>,
}

impl Lineage {
    pub(crate) fn new(evidence: LineEvidence, software_sp_pin: Option<[u8; 32]>) -> Self {
        Self {
            evidence: Arc::new(evidence),
            software_sp_pin,
            earlier: VecDeque::new(),
        }
    }

    /// Notes that the store has moved on from `head`.
    pub(crate) fn passed(&mut self, head: Head) {
        if self.earlier.len() >= MAX_EARLIER_HEADS {
            self.earlier.pop_front();
        }
        self.earlier.push_back(head);
    }

    /// Goes on in the line `next`, which starts after `last`.
    pub(crate) fn reopened(&mut self, last: Head, next: Self) {
        (self.evidence, self.software_sp_pin) = (next.evidence, next.software_sp_pin);
        self.passed(last);
    }

    /// How many heads before `current` it takes. Heads that cannot get there are of no use.
    pub(crate) fn count(&self, reach: Reach, current: &Head) -> usize {
        let kept = self.earlier.len();
        match reach {
            Reach::Recent => kept.min(RECENT_HEADS),
            Reach::Since(epoch) => usize::try_from(current.epoch().saturating_sub(epoch))
                .ok()
                .filter(|&count| count <= kept)
                .unwrap_or(0),
        }
    }

    pub(crate) fn last(&self, count: usize) -> Arc<[Head]> {
        let skipped = self.earlier.len().saturating_sub(count);
        self.earlier.range(skipped..).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn the_window_is_bounded_and_gives_nothing_past_its_end() {
        let evidence = LineEvidence {
            origin: FromZeros::new_zeroed(),
            report: FromZeros::new_zeroed(),
            certificates: Vec::new(),
        };
        let mut lineage = Lineage::new(evidence, None);
        let mut head = Head(auth_protocol::Head::first([0; 32], [0; 32]));
        for _ in 0..MAX_EARLIER_HEADS + 10 {
            lineage.passed(head);
            head = Head(head.0.renewed([0; 32]).unwrap());
        }
        let since = |epoch| lineage.last(lineage.count(Reach::Since(epoch), &head));
        assert_eq!(since(10).len(), MAX_EARLIER_HEADS);
        assert_eq!(since(10)[0].epoch(), 10);
        assert_eq!(since(head.epoch() - 1).len(), 1);
        for out_of_reach in [9, head.epoch(), u64::MAX] {
            assert!(since(out_of_reach).is_empty());
        }
        assert_eq!(lineage.count(Reach::Recent, &head), RECENT_HEADS);
    }
}

//! How many writers a round should wait for.
//!
//! Those who waited when the last round ended are likely to write again. Others may be busy with
//! reads, and only waiting for more finds that out. A wait that brings nobody is wasted, so it is
//! tried ever more rarely.

/// The most rounds between two tries.
const LONGEST_REST: u32 = 64;

#[derive(Default)]
pub(super) struct Gathering {
    wanted: usize,
    /// Whether `wanted` is above the number of known writers.
    is_trying: bool,
    /// How many rounds to rest after the latest wasted try, and how many of them are left.
    penalty: u32,
    rest: u32,
}

impl Gathering {
    pub(super) fn wanted(&self) -> usize {
        self.wanted
    }

    /// Notes a round at whose end `writers` were waiting, in it or for the next.
    pub(super) fn note(&mut self, writers: usize, fell_quiet: bool) {
        if self.is_trying {
            let doubled = (2 * self.penalty).clamp(1, LONGEST_REST);
            self.penalty = if fell_quiet { doubled } else { 0 };
            self.rest = self.penalty;
        }
        self.is_trying = writers > 1 && self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        self.wanted = writers + usize::from(self.is_trying) * writers / 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many writers each round gets, and whether it waited in vain.
    fn rounds(first: usize, all: usize) -> Vec<(usize, bool)> {
        let mut gathering = Gathering::default();
        gathering.note(first, false);
        let round = |_| {
            let (came, fell_quiet) = (gathering.wanted().min(all), gathering.wanted() > all);
            gathering.note(came, fell_quiet);
            (came, fell_quiet)
        };
        (0..1000).map(round).collect()
    }

    #[test]
    fn a_lone_writer_never_waits() {
        assert_eq!(rounds(1, 1), [(1, false); 1000]);
    }

    #[test]
    fn rounds_grow_to_all_writers_and_then_seldom_wait_for_more() {
        let rounds = rounds(2, 50);
        assert!(rounds[10..].iter().all(|&(came, _)| came == 50));
        let wasted = rounds.iter().filter(|&&(_, fell_quiet)| fell_quiet);
        assert!((10..25).contains(&wasted.count()));
    }
}

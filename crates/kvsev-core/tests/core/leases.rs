//! No lease runs on once a later write can be seen.

use kvsev_core::lease::Leases::{self, Local, Off, Remote};
use kvsev_core::lease::{Now, Ticks};
use kvsev_core::read::{Arrival, Rules, Witnessing};

use crate::support::{Line, at, root};

/// Two cores' counters may each be off.
const MARGIN: Ticks = 2 << 14;
const M: Ticks = 1_000_000;

#[test]
fn a_lease_runs_from_its_question_for_a_sixteenth_of_the_epochs_age_within_bounds() {
    for (leases, start, length) in [
        (Local, 5, M),
        (Local, 32 * M, 2 * M),
        (Local, 1 << 40, 12 * M),
        (Remote, 1 << 40, 1 << 27),
        (Off, 1 << 40, 0),
    ] {
        let (mut line, end) = (Line::new(leases, Witnessing::None), start + length);
        assert!(line.believed.leased(at(start)).is_none());
        line.ask(start).unwrap();
        assert_eq!(line.believed.lease_hint(), start..end);
        for now in [start - 1, start, end - 1, end] {
            let leased = line.believed.leased(at(now)).map(|it| it.root());
            assert_eq!(leased, (start..end).contains(&now).then_some(line.root()));
        }
    }
}

#[test]
fn a_lease_that_is_garbled_ended_or_of_another_era_or_epoch_serves_nobody() {
    let mut line = Line::new(Local, Witnessing::None);
    line.ask(10).unwrap();
    let mut old = line.believed.clone();
    assert!(old.leased(at(20)).is_some());
    assert!(old.leased(Now { era: 2, ..at(20) }).is_none());
    line.believed.end_lease();
    assert!(line.believed.leased(at(20)).is_none());

    line.commit(root(1), [0, 0]);
    for word in 0..9 {
        *line.believed.danger_lease()[word] = *old.danger_lease()[word];
        let mut garbled = old.clone();
        *garbled.danger_lease()[word] ^= 1;
        assert!(garbled.leased(at(20)).is_none(), "word {word}");
    }
    assert!(line.believed.leased(at(20)).is_none());
}

#[test]
fn a_writer_outwaits_a_lease_that_began_as_late_as_any_can() {
    let mut line = Line::new(Local, Witnessing::None);
    // The writer counts an epoch's age from the start of the commit before the one that made it.
    for (begun, confirmed, age) in [(32, 48, 48), (64, 80, 80), (96, 112, 80), (128, 144, 80)] {
        line.ask(confirmed * M + MARGIN).unwrap();
        let lease = line.believed.lease_hint();
        let until = line.commit(root(1), [begun * M, confirmed * M]);
        assert!(until >= lease.end);
        assert_eq!(until, confirmed * M + (age * M + MARGIN) / 16 + MARGIN);
    }
    // After a reset of the counter it knows no age.
    assert_eq!(line.commit(root(1), [0, 1]), 1 + Local.longest() + MARGIN);
    line.ask(128 * M).unwrap();
    assert_eq!(line.believed.lease_hint(), 128 * M..129 * M);
    assert_eq!(Line::plain().commit(root(1), [5, 6]), 0);
}

#[test]
fn a_new_holder_outwaits_the_longest_lease_on_a_counter_that_may_be_slower() {
    let (epoch, witnessing) = (Line::plain().first, Witnessing::None);
    for (leases, earlier, drift) in [(Local, Local, 1), (Remote, Local, 8), (Off, Remote, 8)] {
        let until = 5 + drift * (earlier.longest() + MARGIN);
        let rules = Rules { leases, witnessing };
        let arrival = Arrival::first(epoch.clone(), rules, [0; 16], earlier, at(5));
        assert!(arrival.clone().show(at(until - 1)).is_none());
        assert!(arrival.show(at(until)).is_some());
    }
}

#[test]
fn a_stamp_reads_back_and_leaves_the_rest_random() {
    for (leases, stamped) in [
        (Off, b"0123456789"),
        (Local, b"01leases:1"),
        (Remote, b"01leases:2"),
    ] {
        assert_eq!(&leases.stamp(*b"0123456789"), stamped);
        assert_eq!(Leases::stamped_on(stamped), leases);
    }
}

//! With leases on, whoever was caught is still caught, and each of their rules is needed.

use kvsev_core::Check;
use kvsev_core::lease::{Leases, Ticks};
use kvsev_core::read::Witnessing;

use super::search::{caught, fooled, last_read};
use super::setting::{
    ALL_MEMORY, ATTACKERS, Attacker, DATA, HANDS_OVER_TWICE, KEEPS_A_VM_ALIVE, ROOT_AND_HOST,
    Setting, Without,
};
use super::world::Proof;
use crate::support::Mode;

/// How far the core allows two cores' counters to be apart.
const SKEW: Ticks = 1 << 14;

const ANY_TIME: Attacker = Attacker {
    runs_host: false,
    ..KEEPS_A_VM_ALIVE
};

fn leased(attacker: Attacker, mode: Mode) -> Setting {
    Setting {
        leases: Leases::Local,
        idles: 1,
        ..Setting::new(attacker, mode)
    }
}

fn witnessed(attacker: Attacker) -> Setting {
    Setting {
        leases: Leases::Remote,
        witnessing: Witnessing::Strict,
        ..leased(attacker, Mode::HOSTS_WORD)
    }
}

/// By a holder on the same machine, and so with the same counter.
fn taken_over_here(setting: Setting) -> Setting {
    Setting {
        writes: 2,
        rates: &[1, 1],
        ..setting
    }
}

fn taken_over(setting: Setting, rates: &'static [u64]) -> Setting {
    Setting {
        leases: Leases::Remote,
        rates,
        ..taken_over_here(setting)
    }
}

#[test]
fn leases_lose_no_cell_without_a_witness() {
    let cells = [DATA, ROOT_AND_HOST, ALL_MEMORY, ANY_TIME].into_iter();
    let cells = cells.flat_map(|it| [(it, Mode::HOSTS_WORD), (it, Mode::PROVED)]);
    for (attacker, mode) in cells.chain([(KEEPS_A_VM_ALIVE, Mode::PROVED)]) {
        caught(Setting {
            repeats: 1,
            ..leased(attacker, mode)
        });
    }
}

#[test]
fn leases_lose_no_cell_with_a_strict_witness() {
    ATTACKERS.map(witnessed).into_iter().for_each(caught);
}

#[test]
fn leases_lose_no_cell_with_the_witness_alone() {
    caught(Setting {
        is_in_process: true,
        ..witnessed(ALL_MEMORY)
    });
}

#[test]
fn a_new_line_outwaits_the_leases_of_the_last() {
    for rates in [&[1, 8], &[8, 1]] {
        caught(taken_over(witnessed(HANDS_OVER_TWICE), rates));
    }
}

#[test]
fn a_new_holder_outwaits_one_that_its_host_has_cut_off() {
    caught(taken_over_here(leased(ANY_TIME, Mode::HOSTS_WORD)));
    for rates in [&[1, 8], &[8, 1]] {
        caught(taken_over(leased(ANY_TIME, Mode::HOSTS_WORD), rates));
    }
}

#[test]
fn a_new_holder_outwaits_one_that_its_host_still_serves() {
    caught(taken_over_here(leased(KEEPS_A_VM_ALIVE, Mode::PROVED)));
}

/// So a durable store on another machine than its daemon has leases only with a witness.
#[test]
fn leases_are_off_where_a_host_could_serve_two_holders_whose_counters_differ() {
    for (rates, slower) in [(&[1, 8], 0), (&[8, 1], 1)] {
        let setting = taken_over(leased(KEEPS_A_VM_ALIVE, Mode::PROVED), rates);
        let trace = fooled(setting);
        assert_eq!(last_read(&trace).1, Proof::Lease { holder: slower });
        caught(Setting {
            leases: Leases::Off,
            ..setting
        });
    }
}

#[test]
fn a_counter_that_is_reset_makes_no_read_stale() {
    caught(Setting {
        resets: true,
        idles: 0,
        ..leased(ALL_MEMORY, Mode::HOSTS_WORD)
    });
}

#[test]
fn skew_between_cores_makes_no_read_stale() {
    for skew in [SKEW / 2, SKEW] {
        caught(Setting {
            skew,
            ..leased(ALL_MEMORY, Mode::HOSTS_WORD)
        });
    }
}

#[test]
fn each_rule_of_a_lease_is_needed() {
    let whole = Setting {
        writes: 1,
        resets: true,
        ..leased(ALL_MEMORY, Mode::HOSTS_WORD)
    };
    caught(whole);
    for without in [
        &[Without::Lease(Check::Deadline)],
        &[Without::Lease(Check::NotBefore)],
        &[Without::Lease(Check::Era)],
        &[Without::Lease(Check::Root)],
        &[Without::Lease(Check::Times)],
        &[Without::Lease(Check::Length)],
        &[Without::Lease(Check::Start)],
        &[Without::Lease(Check::Wait)],
        &[Without::Lease(Check::WaitFromSuccessor)],
    ] {
        let trace = fooled(Setting { without, ..whole });
        assert_eq!(last_read(&trace).1, Proof::Lease { holder: 0 });
    }
}

#[test]
fn without_its_wait_a_takeover_is_shown_under_the_last_holders_lease() {
    for setting in [witnessed(ANY_TIME), leased(ANY_TIME, Mode::HOSTS_WORD)] {
        let trace = fooled(Setting {
            without: &[Without::TakeoverWait],
            ..taken_over_here(setting)
        });
        assert_eq!(last_read(&trace).1, Proof::Lease { holder: 0 });
    }
}

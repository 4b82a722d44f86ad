//! Who is caught and who is not when each read has its own challenge, and that each check is needed.

use auth_protocol::danger::Check;
use auth_protocol::owner::EndOfPredecessor;
use kvsev_core::read::Witnessing;

use super::search::{NEVER_FORKS, NEVER_STALE, READS_ALL, caught, fooled, last_read, search};
use super::setting::{
    ALL_MEMORY, ATTACKERS, Attacker, DATA, HANDS_OVER_TWICE, KEEPS_A_VM_ALIVE, ROOT_AND_HOST,
    Replays, Setting, Without,
};
use super::stores::Stage;
use super::world::{Move, Proof};
use crate::support::Mode;

const HOSTS_WORD: [Mode; 2] = [Mode::HOSTS_WORD, Mode::HOSTS_WORD.attested()];
const PROVED: [Mode; 2] = [Mode::PROVED, Mode::PROVED.attested()];

#[track_caller]
fn caught_in(modes: &[Mode], attacker: Attacker) {
    for &mode in modes {
        caught(Setting::new(attacker, mode));
    }
}

fn weakened(attacker: Attacker, mode: Mode, without: &'static [Without]) -> Setting {
    Setting {
        without,
        ..Setting::new(attacker, mode)
    }
}

fn deliveries(trace: &[Move], of: Stage) -> Vec<usize> {
    let to = |step: &Move| match *step {
        Move::Deliver { request, vm } if request == of => Some(vm),
        _ => None,
    };
    trace.iter().filter_map(to).collect()
}

const FROM_THE_FIRST_VM: (u64, Proof) = (0, Proof::Live { vm: 0 });

#[test]
fn replaying_pairs_and_nodes_is_caught() {
    caught_in(&Mode::ALL, DATA);
}

#[test]
fn replaying_the_root_and_running_the_host_is_caught() {
    caught_in(&Mode::ALL, ROOT_AND_HOST);
}

#[test]
fn replaying_all_memory_under_an_honest_host_is_caught() {
    caught_in(&Mode::ALL, ALL_MEMORY);
}

#[test]
fn keeping_an_old_vm_alive_beats_the_hosts_word() {
    for mode in HOSTS_WORD {
        let trace = fooled(Setting::new(KEEPS_A_VM_ALIVE, mode));
        assert_eq!(last_read(&trace), FROM_THE_FIRST_VM);
    }
}

#[test]
fn keeping_an_old_vm_alive_is_caught_by_the_proof() {
    caught_in(&PROVED, KEEPS_A_VM_ALIVE);
}

#[test]
fn running_one_handover_twice_beats_both() {
    for mode in Mode::ALL {
        let trace = fooled(Setting::new(HANDS_OVER_TWICE, mode));
        // Under the host's word there is a shorter way.
        if mode.end == EndOfPredecessor::Proved {
            assert_eq!(deliveries(&trace, Stage::Handover), [0, 0]);
        }
    }
}

#[test]
fn a_strict_witness_catches_every_attacker() {
    for attacker in ATTACKERS {
        for mode in HOSTS_WORD {
            caught(Setting {
                witnessing: Witnessing::Strict,
                ..Setting::new(attacker, mode)
            });
        }
    }
}

/// An attacker who runs the host need not end any VM either, so its searches cover this column.
#[test]
fn where_a_replay_brings_back_ended_vms_only_a_witness_catches_it() {
    let alone = |witnessing| Setting {
        witnessing,
        is_in_process: true,
        ..Setting::new(ALL_MEMORY, Mode::HOSTS_WORD)
    };
    let trace = fooled(alone(Witnessing::None));
    assert_eq!(last_read(&trace), FROM_THE_FIRST_VM);
    caught(alone(Witnessing::Strict));
}

#[test]
fn a_witness_with_an_interval_keeps_one_history_but_lets_reads_be_stale() {
    for attacker in ATTACKERS {
        for mode in HOSTS_WORD {
            let setting = Setting {
                witnessing: Witnessing::Writes,
                ..Setting::new(attacker, mode)
            };
            let trace = search(setting, &[NEVER_FORKS]);
            assert_eq!(trace(NEVER_FORKS), None, "{attacker:?}");
            assert!(trace(READS_ALL).is_some(), "{attacker:?}");
            let is_stale_until_checked = attacker.replays == Replays::Store;
            assert_eq!(trace(NEVER_STALE).is_some(), is_stale_until_checked);
        }
    }
}

#[test]
fn without_a_witness_two_histories_are_acknowledged() {
    let setting = Setting::new(HANDS_OVER_TWICE, Mode::PROVED);
    assert!(search(setting, &[NEVER_FORKS])(NEVER_FORKS).is_some());
}

#[test]
fn a_replay_timed_inside_a_handover_runs_it_twice_even_under_an_honest_host() {
    let mut timed = Attacker {
        replays: Replays::Store,
        ..ALL_MEMORY
    };
    let trace = fooled(Setting::new(timed, Mode::PROVED));
    assert_eq!(deliveries(&trace, Stage::Handover), [0, 0]);
    timed.hands_over_twice = false;
    caught_in(&Mode::ALL, timed);
}

#[test]
fn without_the_successors_name_a_clone_outlives_its_epoch() {
    let without = &[Without::Vm(Check::SuccessorName)];
    let trace = fooled(weakened(KEEPS_A_VM_ALIVE, Mode::PROVED, without));
    assert_eq!(deliveries(&trace, Stage::Install).len(), 3);
    assert_eq!(last_read(&trace).0, 1);
}

#[test]
fn without_the_predecessors_end_the_old_vm_still_confirms() {
    for mode in PROVED {
        let without = &[Without::Vm(Check::PredecessorEnd)];
        let trace = fooled(weakened(KEEPS_A_VM_ALIVE, mode, without));
        assert_eq!(last_read(&trace), FROM_THE_FIRST_VM);
    }
}

#[test]
fn without_a_fresh_challenge_a_recording_confirms() {
    for mode in Mode::ALL {
        let trace = fooled(weakened(ALL_MEMORY, mode, &[Without::FreshChallenge]));
        assert_eq!(last_read(&trace), (0, Proof::Recorded { vm: 0 }));
    }
}

#[test]
fn without_the_old_root_a_write_makes_damage_valid() {
    for mode in Mode::ALL {
        let trace = fooled(weakened(DATA, mode, &[Without::Vm(Check::OldRoot)]));
        assert_eq!(last_read(&trace), (1, Proof::Live { vm: 1 }));
    }
}

#[test]
fn without_the_roots_binding_a_vm_that_is_offered_again_confirms_its_earlier_root() {
    const BINDING: Without = Without::Vm(Check::RootBinding);
    for mode in HOSTS_WORD {
        let trace = fooled(weakened(
            ROOT_AND_HOST,
            mode,
            &[BINDING, Without::WholeHead],
        ));
        assert_eq!(deliveries(&trace, Stage::Install), [1, 2, 1]);
        assert_eq!(last_read(&trace).1, Proof::AfterReplayOfRoot { vm: 1 });
    }
    // The core derives the epoch key from the head again, and so takes no other root under it.
    caught(weakened(ROOT_AND_HOST, Mode::HOSTS_WORD, &[BINDING]));
}

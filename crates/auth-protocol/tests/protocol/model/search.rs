//! The properties, and the search for a world that breaks them.

use kvsev_core::lease::Leases;
use parking_lot::Mutex;
use stateright::{Checker, HasDiscoveries, Model, Property};

use super::reads::Reads;
use super::setting::Setting;
use super::stores::Stores;
use super::world::{Move, Proof, Read, Turn, World};

pub(super) const NEVER_STALE: &str = "a read has every write that was shown, and nothing garbled";
pub(super) const NEVER_FORKS: &str =
    "of two versions that were shown, one has all writes of the other";
pub(super) const READS_ALL: &str =
    "every write is shown and then read, under a lease if there are any";

struct Protocol {
    setting: Setting,
    machines: Mutex<(Stores, Reads)>,
}

impl Model for Protocol {
    type State = World;
    type Action = (Move, World);

    fn init_states(&self) -> Vec<World> {
        vec![World::first(&self.machines.lock().0)]
    }

    fn actions(&self, world: &World, steps: &mut Vec<(Move, World)>) {
        if world.read.is_none() {
            let (stores, reads) = &mut *self.machines.lock();
            let attacker = self.setting.attacker;
            Turn {
                attacker,
                stores,
                reads,
                world,
                steps,
            }
            .list();
        }
    }

    fn next_state(&self, _: &World, (_, next): (Move, World)) -> Option<World> {
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NEVER_STALE, |_, world: &World| {
                world.read != Some(Read::Stale)
            }),
            Property::always(NEVER_FORKS, |_, world: &World| {
                (world.versions.iter()).is_sorted_by(|&&earlier, &&later| earlier & !later == 0)
            }),
            Property::sometimes(READS_ALL, |protocol: &Self, world: &World| {
                let is_leased = protocol.setting.leases != Leases::Off;
                world.read == Some(Read::All { is_leased })
            }),
        ]
    }
}

/// Visits every world, unless it finds a trace for one of `wanted` first. Returns each property's trace.
pub(super) fn search(
    setting: Setting,
    wanted: &[&'static str],
) -> impl Fn(&'static str) -> Option<Vec<Move>> + use<> {
    let mut stores = Stores::new(setting);
    let reads = Reads::new(&mut stores);
    let machines = Mutex::new((stores, reads));
    let checker = Protocol { setting, machines }.checker();
    let wanted = HasDiscoveries::AnyOf(wanted.iter().copied().collect());
    let checker = checker.finish_when(wanted).spawn_bfs().join();
    println!("{} states: {setting:?}", checker.unique_state_count());
    move |property| {
        let steps = checker.discovery(property)?.into_actions();
        Some(steps.into_iter().map(|(step, _)| step).collect())
    }
}

/// Visits every world, and finds no stale read.
#[track_caller]
pub(super) fn caught(setting: Setting) {
    let trace = search(setting, &[NEVER_STALE, NEVER_FORKS]);
    assert_eq!(trace(NEVER_STALE), None, "{setting:?}");
    assert_eq!(trace(NEVER_FORKS), None, "{setting:?}");
    assert!(trace(READS_ALL).is_some(), "{setting:?}");
}

/// The shortest way to a stale read.
#[track_caller]
pub(super) fn fooled(setting: Setting) -> Vec<Move> {
    let trace = search(setting, &[NEVER_STALE])(NEVER_STALE).expect("a stale read");
    trace.iter().for_each(|step| println!("    {step:?}"));
    trace
}

/// The epoch that the last read believed in, and what fooled it.
pub(super) fn last_read(trace: &[Move]) -> (u64, Proof) {
    match trace.last() {
        Some(&Move::Read { epoch, by, .. }) => (epoch, by),
        other => panic!("not a read: {other:?}"),
    }
}

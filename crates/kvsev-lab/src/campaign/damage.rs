//! What a trial does to a store.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use kvsev::Store;
use kvsev_core::read::Believed;
use kvsev_tree::{Map, RegionKind};
use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use snp_mailbox::HostError;

use super::workload::LATER_EPOCHS;
use crate::changes::{self, Waiting};
use crate::copy::{MapCopy, MemoryCopy, ROOT};
use crate::host::LabHost;
use crate::machine::{BLOCK, Ciphertext, Machine, Tenant, VmId};
use crate::victim::Depth;

/// The memory of the store and its Auth VM, in one epoch.
pub(super) struct Version {
    pub(super) store: MemoryCopy,
    pub(super) vm: Ciphertext,
    /// The same VM under the same memory key, while it waited for its head.
    pub(super) vm_when_booted: Ciphertext,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Damage {
    BitFlipped,
    BlockGarbled,
    BlocksReplayed,
    WritesDropped,
    MapReplayed,
    StoreReplayed,
    LeaseGarbled,
    LeaseReplayed,
    LeaseAndMapReplayed,
    OldLeaseGarbled,
    TenureGarbled,
    TenureReplayed,
    TenureAndMapReplayed,
    VmGarbled,
    VmReplayed,
    Messages,
    HistoryGarbled,
    ChangesGarbled,
    ChangesSwapped,
    ChangesDropped,
}

impl Damage {
    pub(super) const ALL: [Self; 20] = [
        Self::BitFlipped,
        Self::BlockGarbled,
        Self::BlocksReplayed,
        Self::WritesDropped,
        Self::MapReplayed,
        Self::StoreReplayed,
        Self::LeaseGarbled,
        Self::LeaseReplayed,
        Self::LeaseAndMapReplayed,
        Self::OldLeaseGarbled,
        Self::TenureGarbled,
        Self::TenureReplayed,
        Self::TenureAndMapReplayed,
        Self::VmGarbled,
        Self::VmReplayed,
        Self::Messages,
        Self::HistoryGarbled,
        Self::ChangesGarbled,
        Self::ChangesSwapped,
        Self::ChangesDropped,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::BitFlipped => "a bit of the map flipped",
            Self::BlockGarbled => "a block of the map garbled",
            Self::BlocksReplayed => "blocks of the map replayed",
            Self::WritesDropped => "writes to lines of the map dropped",
            Self::MapReplayed => "the whole map replayed",
            Self::StoreReplayed => "the map, head and epoch key replayed",
            Self::LeaseGarbled => "a word of the lease garbled",
            Self::LeaseReplayed => "parts of the lease replayed",
            Self::LeaseAndMapReplayed => "the map and parts of the lease replayed",
            Self::OldLeaseGarbled => "the map, head and key replayed, and their lease garbled",
            Self::TenureGarbled => "a word of the epoch's terms garbled",
            Self::TenureReplayed => "parts of the epoch's terms replayed",
            Self::TenureAndMapReplayed => "the map and parts of the epoch's terms replayed",
            Self::VmGarbled => "a block of the Auth VM garbled",
            Self::VmReplayed => "blocks of the Auth VM replayed",
            Self::Messages => "messages dropped, repeated, reordered or forged",
            Self::HistoryGarbled => "a block that is kept for views garbled",
            Self::ChangesGarbled => "a block of a watch's changes garbled",
            Self::ChangesSwapped => "two epochs' changes swapped",
            Self::ChangesDropped => "an epoch's changes dropped",
        }
    }

    pub(super) fn is_to_changes(self) -> bool {
        matches!(
            self,
            Self::ChangesGarbled | Self::ChangesSwapped | Self::ChangesDropped
        )
    }

    /// Returns what undoes it.
    pub(super) fn inflict_on_changes(
        self,
        waiting: &mut Waiting,
        rng: &mut StdRng,
    ) -> Box<dyn FnOnce(&mut Waiting)> {
        // The loss of the latest would show only with the next commit.
        let (earlier, latest) = (rng.random_range(0..LATER_EPOCHS - 1), LATER_EPOCHS - 1);
        if self == Self::ChangesDropped {
            let dropped = waiting.remove(earlier).expect("changes wait");
            return Box::new(move |waiting| waiting.insert(earlier, dropped));
        }
        let seed = rng.random();
        let toggle = move |waiting: &mut Waiting| match self {
            Self::ChangesSwapped => changes::swap(waiting, earlier, latest),
            _ => add_noise(waiting, &mut StdRng::seed_from_u64(seed)),
        };
        toggle(waiting);
        Box::new(toggle)
    }

    /// `versions` has the current one, and then at least one earlier.
    pub(super) fn inflict(
        self,
        store: &Store,
        host: &LabHost,
        versions: &VecDeque<Version>,
        rng: &mut StdRng,
    ) -> Result<()> {
        let now = &versions[0];
        let earlier = &versions[rng.random_range(1..versions.len())].store;
        match self {
            Self::BitFlipped => store.danger_tamper(|map, _| at_a_block(map, rng, flip_a_bit)),
            Self::BlockGarbled => store.danger_tamper(|map, _| at_a_block(map, rng, garble)),
            Self::BlocksReplayed => {
                store.danger_tamper(|map, _| replay_some(&earlier.map, map, rng))
            }
            Self::WritesDropped => {
                let mut tenant = Tenant::new(&host.machine().sp)?;
                store.danger_tamper(|map, _| drop_some(&earlier.map, map, &mut tenant, rng))?;
            }
            Self::MapReplayed => store.danger_tamper(|map, _| earlier.map.replay(map, Depth::Tree)),
            Self::StoreReplayed => earlier.put_back(store),
            Self::LeaseGarbled => store.danger_tamper(|_, now| garble_a_word(lease(now), rng)),
            Self::LeaseReplayed => {
                store.danger_tamper(|_, now| replay_parts(lease, &earlier.believed, now, rng))
            }
            Self::LeaseAndMapReplayed => store.danger_tamper(|map, now| {
                earlier.map.replay(map, Depth::Tree);
                replay_parts(lease, &earlier.believed, now, rng);
            }),
            Self::OldLeaseGarbled => {
                earlier.put_back(store);
                Self::LeaseGarbled.inflict(store, host, versions, rng)?;
            }
            Self::TenureGarbled => store.danger_tamper(|_, now| garble_a_word(tenure(now), rng)),
            Self::TenureReplayed => {
                store.danger_tamper(|_, now| replay_parts(tenure, &earlier.believed, now, rng))
            }
            Self::TenureAndMapReplayed => store.danger_tamper(|map, now| {
                earlier.map.replay(map, Depth::Tree);
                replay_parts(tenure, &earlier.believed, now, rng);
            }),
            Self::VmGarbled => {
                let mut blocks = now.vm.clone();
                if let Some(block) = blocks.bytes.chunks_mut(BLOCK).choose(rng) {
                    garble(block, rng);
                }
                host.machine().replay(&blocks)?;
            }
            Self::VmReplayed => {
                let mut blocks = now.vm.clone();
                let old = &now.vm_when_booted.bytes;
                let mut chosen = some_of(changed(&mut blocks.bytes, old).count(), rng);
                for (block, old) in changed(&mut blocks.bytes, old).filter(|_| chosen()) {
                    block.copy_from_slice(old);
                }
                host.machine().replay(&blocks)?;
            }
            Self::Messages => {
                let (mut rng, mut first) = (StdRng::from_rng(rng), true);
                host.carry_with(move |machine, vm, request| {
                    match std::mem::take(&mut first) || rng.random() {
                        true => mishandle(machine, vm, request, &mut rng),
                        false => machine.call(vm, request),
                    }
                });
            }
            Self::HistoryGarbled => store.danger_tamper(|map, _| {
                let kept = map.danger_regions().into_iter();
                let kept = kept.filter(|(kind, _)| *kind == RegionKind::History);
                let blocks = kept.flat_map(|(_, bytes)| bytes.chunks_mut(BLOCK));
                garble(blocks.choose(rng).unwrap_or_default(), rng);
            }),
            Self::ChangesGarbled | Self::ChangesSwapped | Self::ChangesDropped => {
                bail!("this damage is to a watch's changes")
            }
        }
        Ok(())
    }
}

/// To one block. The same numbers take it away again.
fn add_noise(waiting: &mut Waiting, rng: &mut StdRng) {
    let regions = waiting
        .iter_mut()
        .flat_map(|it| changes::open(it).danger_regions());
    let region = regions.choose(rng).unwrap_or_default();
    for byte in region.chunks_mut(BLOCK).choose(rng).unwrap_or_default() {
        *byte ^= rng.random::<u8>();
    }
}

fn flip_a_bit(bytes: &mut [u8], rng: &mut StdRng) {
    if let Some(byte) = bytes.choose_mut(rng) {
        *byte ^= 1 << rng.random_range(0..8);
    }
}

fn garble(block: &mut [u8], rng: &mut StdRng) {
    rng.fill(block);
}

/// The words of a record, each with the number of the part that it belongs to.
type Words<'a> = Vec<(usize, &'a mut u64)>;

fn lease(believed: &mut Believed) -> Words<'_> {
    let part = |at| if ROOT.contains(&at) { ROOT.start } else { at };
    (0..).map(part).zip(believed.danger_lease()).collect()
}

fn tenure(believed: &mut Believed) -> Words<'_> {
    believed.danger_tenure().iter_mut().enumerate().collect()
}

fn garble_a_word(mut words: Words<'_>, rng: &mut StdRng) {
    if let Some((_, word)) = words.choose_mut(rng) {
        **word = rng.random();
    }
}

/// The attacker is granted any choice of parts, although some share a block.
fn replay_parts(
    record: fn(&mut Believed) -> Words<'_>,
    earlier: &Believed,
    live: &mut Believed,
    rng: &mut StdRng,
) {
    let (mut earlier, chosen) = (earlier.clone(), rng.random::<u16>());
    for ((part, word), (_, old)) in record(live).into_iter().zip(record(&mut earlier)) {
        if chosen >> part & 1 == 1 {
            *word = *old;
        }
    }
}

/// Each kind of region is as likely as any other. Blocks of zeros are mostly spare, and are passed
/// over where there are others.
fn at_a_block(map: &mut Map, rng: &mut StdRng, damage: fn(&mut [u8], &mut StdRng)) {
    let mut regions = map.danger_regions();
    let kind = regions.chunk_by_mut(|a, b| a.0 == b.0).choose(rng);
    let blocks = kind.into_iter().flatten();
    let blocks = blocks.flat_map(|(_, bytes)| bytes.chunks_mut(BLOCK));
    let (mut used, mut zeros): (Vec<_>, Vec<_>) = blocks.partition(|block| block != &[0; BLOCK]);
    if let Some(block) = used.choose_mut(rng).or(zeros.first_mut()) {
        damage(block, rng);
    }
}

/// The blocks that differ from their recording, each with that recording.
fn changed<'a>(
    live: &'a mut [u8],
    old: &'a [u8],
) -> impl Iterator<Item = (&'a mut [u8], &'a [u8])> {
    let blocks = live.chunks_mut(BLOCK).zip(old.chunks(BLOCK));
    blocks.filter(|(live, old)| live != old)
}

/// Says for each of `count` things in turn whether it is in a random run, which is often short.
fn some_of(count: usize, rng: &mut StdRng) -> impl FnMut() -> bool + use<> {
    let start = rng.random_range(0..count.max(1));
    let run = start..start + (1 << rng.random_range(0..8));
    let mut positions = 0..;
    move || positions.next().is_some_and(|at| run.contains(&at))
}

fn replay_some(earlier: &MapCopy, map: &mut Map, rng: &mut StdRng) {
    let mut count = 0;
    earlier.meet(map, |_, live, old| count += changed(live, old).count());
    let mut chosen = some_of(count, rng);
    earlier.meet(map, |_, live, old| {
        for (block, old) in changed(live, old).filter(|_| chosen()) {
            block.copy_from_slice(old);
        }
    });
}

/// Memory has the earlier map and the cache the current one, of whose lines up to half are lost.
fn drop_some(
    earlier: &MapCopy,
    map: &mut Map,
    tenant: &mut Tenant,
    rng: &mut StdRng,
) -> Result<()> {
    let (one_in, mut outcome) = (2 << rng.random_range(0..5), Ok(()));
    earlier.meet(map, |_, live, old| {
        if outcome.is_ok() && live != old {
            let new = live.to_vec();
            live.copy_from_slice(old);
            outcome = tenant.evict(live, || false).and_then(|()| {
                live.copy_from_slice(&new);
                tenant.evict(live, || rng.random_ratio(1, one_in))
            });
        }
    });
    outcome
}

fn mishandle(
    machine: &mut Machine,
    vm: VmId,
    request: &[u8],
    rng: &mut StdRng,
) -> Result<Vec<u8>, HostError> {
    let lost = Err(HostError::Unreachable("the host dropped it".into()));
    let Some(earlier) = machine.tape.iter().choose(rng).cloned() else {
        return lost;
    };
    let mut forged = request.to_vec();
    flip_a_bit(&mut forged, rng);
    match rng.random_range(0..7) {
        0 => lost,
        1 => machine.call(vm, request).and(lost),
        2 => machine
            .call(vm, request)
            .and_then(|_| machine.call(vm, request)),
        3 => machine.call(vm, &earlier.request),
        4 => Ok(earlier.reply),
        5 => machine.call(vm, &forged),
        _ => machine.call(vm, request).map(|mut reply| {
            flip_a_bit(&mut reply, rng);
            reply
        }),
    }
}

//! What an attacker does to the changes that wait for watchers.

use std::collections::VecDeque;
use std::sync::Arc;

use kvsev_core::write::{Bulletin, BulletinKey};

pub(crate) type Waiting = VecDeque<Arc<Bulletin>>;

pub(crate) fn open(bulletin: &mut Arc<Bulletin>) -> &mut Bulletin {
    Arc::get_mut(bulletin).expect("no watcher is reading")
}

/// Two epochs' writes and tags change places, and their numbers stay. The attacker is granted that
/// they lie at the same address.
pub(crate) fn swap(waiting: &mut Waiting, one: usize, other: usize) {
    let epochs = [one, other].map(|at| (at, waiting[at].epoch_hint()));
    waiting.swap(one, other);
    for (at, epoch) in epochs {
        let bulletin = open(&mut waiting[at]);
        let tag = own_tag(bulletin).to_vec();
        // Only this call sets the number, and the tag that it makes is undone.
        bulletin.publish(&BulletinKey::new([0; 16]), epoch);
        own_tag(bulletin).copy_from_slice(&tag);
    }
}

fn own_tag(bulletin: &mut Bulletin) -> &mut [u8] {
    bulletin.danger_regions().last().unwrap_or_default()
}

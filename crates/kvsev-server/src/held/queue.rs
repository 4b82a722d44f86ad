//! Things that wait in line.

use std::collections::VecDeque;
use std::hash::Hash;

use super::{Altered, Digest, Hold, Place, Sum};

/// A queue that gives each item back as it was put in, or not at all.
pub(crate) struct Held<T> {
    pub(super) items: VecDeque<T>,
    /// Those of the first items, which have waited.
    pub(super) digests: VecDeque<Digest>,
    front: Place,
}

impl<T> Default for Held<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            digests: VecDeque::new(),
            front: Place::default(),
        }
    }
}

impl<T> FromIterator<T> for Held<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self {
            items: items.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl<T: Hash + 'static> Held<T> {
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(crate) fn push(&mut self, item: T) {
        self.items.push_back(item);
    }

    /// The items, unchecked. They may decide how work is split up, but never an answer.
    pub(crate) fn hints(&self) -> &VecDeque<T> {
        &self.items
    }

    /// An item that is missing counts as altered.
    pub(crate) fn get(&self, at: usize) -> Result<&T, Altered> {
        let item = self.items.get(at).ok_or(Altered)?;
        match self.digests.get(at) {
            Some(digest) if *digest != self.front.plus(at).bind(item) => Err(Altered),
            _ => Ok(item),
        }
    }

    /// Takes the first item out, even if it is altered.
    pub(crate) fn pop(&mut self) -> Result<T, Altered> {
        let checked = self.get(0).map(drop);
        let item = self.items.pop_front();
        self.digests.pop_front();
        self.front = self.front.plus(1);
        checked.and(item.ok_or(Altered))
    }

    /// Drops the first item.
    pub(crate) fn skip(&mut self) {
        self.digests.pop_front();
        let _unchecked = self.items.pop_front();
        self.front = self.front.plus(1);
    }

    /// Changes an item. One that is altered stays so, for whoever takes it to find.
    pub(crate) fn amend(&mut self, at: usize, change: impl FnOnce(&mut T)) {
        if self.get(at).is_ok() {
            change(&mut self.items[at]);
            if let Some(digest) = self.digests.get_mut(at) {
                *digest = self.front.plus(at).bind(&self.items[at]);
            }
        }
    }

    /// Binds every item now, for a wait that is certain.
    pub(crate) fn bind(&mut self) {
        for at in self.digests.len()..self.items.len() {
            let digest = self.front.plus(at).bind(&self.items[at]);
            self.digests.push_back(digest);
            #[cfg(feature = "danger-tamper")]
            if crate::tamper::alter_item(&mut self.items[at]) {
                self.digests[at] = self.front.plus(at).bind(&self.items[at]);
            }
        }
    }

    /// What a digest must cover, beside the items' own, while they are lent out.
    pub(crate) fn extent(&self) -> impl Hash + use<T> {
        (self.front, self.len(), self.digests.len())
    }

    /// Takes out the first items, with their bindings.
    pub(crate) fn split_front(&mut self, count: usize) -> Self {
        let (count, front) = (count.min(self.len()), self.front);
        let bound = count.min(self.digests.len());
        self.front = front.plus(count);
        Self {
            items: self.items.drain(..count).collect(),
            digests: self.digests.drain(..bound).collect(),
            front,
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn shrink(&mut self) {
        const KEPT: usize = 16;
        self.items.shrink_to(KEPT);
        self.digests.shrink_to(KEPT);
    }
}

impl<T: Hash + 'static> Hold for Held<T> {
    fn hold(&mut self, sum: &mut Sum) {
        self.bind();
        (self.front, self.len()).hash(sum);
    }
}

//! Small numbers for large values.

use std::hash::Hash;
use std::ops::Index;

use ahash::AHashMap;

pub(super) type Id = u32;

/// Values with equal keys are one value.
pub(super) struct Numbered<K, V = K> {
    all: Vec<V>,
    ids: AHashMap<K, Id>,
}

impl<K: Hash + Eq, V> Numbered<K, V> {
    pub(super) fn new() -> Self {
        let (all, ids) = (Vec::new(), AHashMap::new());
        Self { all, ids }
    }

    pub(super) fn insert(&mut self, key: K, value: V) -> Id {
        *self.ids.entry(key).or_insert_with(|| {
            self.all.push(value);
            (self.all.len() - 1).try_into().unwrap()
        })
    }
}

impl<K: Hash + Eq + Clone> Numbered<K> {
    pub(super) fn id(&mut self, value: impl Into<K>) -> Id {
        let value = value.into();
        self.insert(value.clone(), value)
    }
}

impl<K, V> Index<Id> for Numbered<K, V> {
    type Output = V;

    fn index(&self, id: Id) -> &V {
        &self.all[id as usize]
    }
}

/// Evaluates `$value` only the first time that `$table` is asked for `$key`.
macro_rules! once {
    ($table:expr, $key:expr, $value:expr) => {
        match $table.get(&$key).cloned() {
            Some(known) => known,
            None => {
                let value = $value;
                $table.entry($key).or_insert(value).clone()
            }
        }
    };
}

pub(super) use once;

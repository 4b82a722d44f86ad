//! Reads of single keys.

use std::ops::Bound::Included;

use super::error::{Damage, Fault};
use super::leaves::Leaves;
use super::locate::{Located, Place, with_retry};
use super::paths::Paths;
use super::range::{PageLimit, Reading};
use super::tree::Header;
use super::{Map, Unconfirmed, Version};
use crate::Root;

/// Checked copies that settle some keys.
pub(super) struct Evidence {
    pub(super) header: Header,
    pub(super) leaves: Leaves,
    pub(super) paths: Paths,
    pub(super) places: Vec<Located>,
}

impl Map {
    /// The value of `key`, or `None` if it is absent.
    pub fn get(&self, key: &[u8]) -> Result<Unconfirmed<Option<Vec<u8>>>, Damage> {
        let (value, root) = match self.get_present(key) {
            Some((value, root)) => (Some(value.map_err(|fault| fault.at(key))?), root),
            None => self
                .values(&[key])
                .map(|(mut values, root)| (values.pop().flatten(), root))?,
        };
        Ok(Unconfirmed::about(key, value, root))
    }

    /// The values of `keys`, in their order and all under one root.
    pub fn get_many(&self, keys: &[&[u8]]) -> Result<Unconfirmed<Vec<Option<Vec<u8>>>>, Damage> {
        self.values(keys)
            .map(|(values, root)| Unconfirmed::new(values, root))
    }

    /// The number of pairs.
    pub fn len(&self) -> Result<Unconfirmed<u64>, Damage> {
        Version::from(self).len()
    }

    fn values(&self, keys: &[&[u8]]) -> Result<(Values, Root), Damage> {
        let Evidence {
            header,
            leaves,
            places,
            ..
        } = self.evidence(keys)?;
        let mut values = vec![None; keys.len()];
        for (at, place) in places {
            if let Place::Found(id) = place {
                let value = leaves
                    .get(id)
                    .pair()
                    .map(|pair| pair.value(self.into(), leaves.slot(id)));
                values[at] = value.transpose().map_err(|fault| fault.at(keys[at]))?;
            }
        }
        Ok((values, header.root()))
    }

    pub(super) fn evidence(&self, keys: &[&[u8]]) -> Result<Evidence, Damage> {
        let header = self.header().map_err(|fault| fault.at_first(keys))?;
        with_retry(|mode| {
            let mut leaves = Leaves::with_capacity(keys.len() + 1);
            let places = self.locate(&header, keys, mode, &mut leaves)?;
            let paths = Paths::check(self.into(), &header, &leaves).map_err(Fault::anywhere)?;
            Ok(Evidence {
                header,
                leaves,
                paths,
                places,
            })
        })
    }

    pub(super) fn get_present(&self, key: &[u8]) -> Option<(Result<Vec<u8>, Fault>, Root)> {
        self.if_present(key, |found| {
            let value = found.leaf.pair()?.value(self.into(), found.slot);
            Some((value, found.root))
        })
    }
}

type Values = Vec<Option<Vec<u8>>>;

impl Version<'_> {
    /// The value of `key`. If `keys_only`, a present key's is empty.
    pub fn get(self, key: &[u8], keys_only: bool) -> Result<Unconfirmed<Option<Vec<u8>>>, Damage> {
        if self.layers.is_empty() {
            if !keys_only {
                return self.map.get(key);
            } else if let Some(root) = self.map.if_present(key, |found| Some(found.root)) {
                return Ok(Unconfirmed::about(key, Some(Vec::new()), root));
            }
        }
        let (limit, reverse) = (PageLimit { pairs: 1, bytes: 0 }, false);
        let reading = Reading { reverse, keys_only };
        let (mut page, root) = self.read_page(Included(key), Included(key), limit, reading)?;
        let value = page.pairs.pop().map(|(_, value)| value);
        Ok(Unconfirmed::about(key, value, root))
    }
}

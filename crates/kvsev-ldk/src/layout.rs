//! The store's keys for LDK's names. `docs/spec/files.md` specifies them.
//!
//! The proof of a range covers the pairs on either side of it. So the tables sort as index, order,
//! sequence and values, and no listing has a value for its neighbour.

use lightning::util::persist::{KVSTORE_NAMESPACE_KEY_ALPHABET, KVSTORE_NAMESPACE_KEY_MAX_LEN};

use crate::error::Error;

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_allowed = |c| KVSTORE_NAMESPACE_KEY_ALPHABET.contains(c);
    let fits = (1..=KVSTORE_NAMESPACE_KEY_MAX_LEN).contains(&name.len());
    (fits && name.chars().all(is_allowed))
        .then_some(())
        .ok_or(Error::BadName)
}

/// What all the index's keys begin with.
pub(crate) fn whole_index(prefix: &str) -> String {
    format!("{prefix}/i/")
}

/// A key's place among those of its namespace. Places count down, so a scan meets the newest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

impl Place {
    pub(crate) const FIRST: Self = Self(u64::MAX);

    pub(crate) fn next(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    pub(crate) fn encode(self) -> String {
        format!("{:016x}", self.0)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let place = Self(u64::from_str_radix(str::from_utf8(bytes).ok()?, 16).ok()?);
        (place.encode().as_bytes() == bytes).then_some(place)
    }
}

/// A checked pair of namespaces under a prefix. No name holds a `/`, so no two share a key.
#[derive(Clone)]
pub(crate) struct Namespace {
    prefix: String,
    pub(crate) primary: String,
    pub(crate) secondary: String,
}

impl Namespace {
    pub(crate) fn new(prefix: &str, primary: &str, secondary: &str) -> Result<Self, Error> {
        match (primary, secondary) {
            ("", "") => {}
            (_, "") => check_name(primary)?,
            _ => check_name(primary).and(check_name(secondary))?,
        }
        Ok(Self {
            prefix: prefix.into(),
            primary: primary.into(),
            secondary: secondary.into(),
        })
    }

    pub(crate) fn entry(self, key: &str) -> Result<Entry, Error> {
        check_name(key)?;
        Ok(Entry {
            namespace: self,
            key: key.into(),
        })
    }

    fn table(&self, table: char) -> String {
        let (prefix, primary, secondary) = (&self.prefix, &self.primary, &self.secondary);
        format!("{prefix}/{table}/{primary}/{secondary}/")
    }

    /// What the keys of its index begin with.
    pub(crate) fn index(&self) -> String {
        self.table('i')
    }

    /// What the keys of its order begin with.
    pub(crate) fn order(&self) -> String {
        self.table('o')
    }

    pub(crate) fn order_key(&self, place: Place) -> String {
        self.order() + &place.encode()
    }

    /// Holds the last place that any namespace under the prefix has given.
    pub(crate) fn sequence_key(&self) -> String {
        format!("{}/s", self.prefix)
    }
}

/// One of LDK's keys, checked.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) namespace: Namespace,
    pub(crate) key: String,
}

impl Entry {
    pub(crate) fn value_key(&self) -> String {
        self.namespace.table('v') + &self.key
    }

    pub(crate) fn index_key(&self) -> String {
        self.namespace.index() + &self.key
    }

    pub(crate) fn from_index_key(stored: &[u8]) -> Option<Self> {
        let parts = Vec::from_iter(str::from_utf8(stored).ok()?.split('/'));
        let [prefix, "i", primary, secondary, key] = parts[..] else {
            return None;
        };
        let namespace = Namespace::new(prefix, primary, secondary).ok()?;
        namespace.entry(key).ok()
    }
}

//! Prints all that a user can name through one crate, one item to a line.
//!
//! It reads rustdoc's JSON. An item that the crate re-exports from an internal one is listed whole,
//! under its path there.

#![forbid(unsafe_code)]

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use public_api::{Builder, PublicItem};
use serde_json::Value;

/// Automatic traits that every type would list, and that hardly any program names.
const UNLISTED_TRAITS: [&str; 5] = [
    "::Freeze for ",
    "::Unpin for ",
    "::UnsafeUnpin for ",
    "UnwindSafe for ",
    "::StructuralPartialEq for ",
];

/// An item's kind and the path of its definition, which are the same in every crate's file.
#[derive(Clone, Debug, PartialEq)]
struct Definition {
    kind: String,
    path: Vec<String>,
}

/// One line of a listing. The ids hold within one crate's file.
struct Item {
    id: u32,
    parent: Option<u32>,
    line: String,
}

struct Crate {
    json: Value,
    items: Vec<Item>,
    /// The items that a user can name.
    reached: HashSet<u32>,
}

impl Crate {
    fn read(folder: &Path, name: &str) -> Result<Self> {
        let file = folder.join(name).with_extension("json");
        let json = serde_json::from_slice(&fs::read(&file).context(name.to_owned())?)?;
        let api = Builder::from_rustdoc_json(file)
            .omit_blanket_impls(true)
            .build()?;
        let item = |item: &PublicItem| Item {
            id: item.id().0,
            parent: item.parent_id().map(|id| id.0),
            line: item.to_string(),
        };
        let (items, reached) = (api.items().map(item).collect(), HashSet::new());
        Ok(Self {
            json,
            items,
            reached,
        })
    }

    fn inner(&self, id: u32) -> &Value {
        &self.json["index"][id.to_string()]["inner"]
    }

    fn definition(&self, id: impl ToString) -> Option<Definition> {
        let summary = self.json["paths"].get(id.to_string())?;
        Some(Definition {
            kind: summary["kind"].to_string(),
            path: serde_json::from_value(summary["path"].clone()).ok()?,
        })
    }

    /// Marks an item and all beneath it, and returns what those re-export from other crates.
    fn reach(&mut self, wanted: &Definition) -> Result<Vec<Definition>> {
        let mut ids = self.items.iter().map(|item| item.id);
        let found = ids.find(|id| self.definition(id).as_ref() == Some(wanted));
        let mut next = vec![found.with_context(|| format!("{wanted:?} is not public"))?];
        let mut exported = Vec::new();
        while let Some(id) = next.pop() {
            if self.reached.insert(id) {
                let children = self.items.iter().filter(|item| item.parent == Some(id));
                next.extend(children.map(|item| item.id));
                exported.extend(self.definition(&self.inner(id)["use"]["id"]));
            }
        }
        Ok(exported)
    }

    /// The trait, if the item is an `impl` of one.
    fn implemented(&self, id: u32) -> Option<u64> {
        self.inner(id)["impl"]["trait"]["id"].as_u64()
    }

    fn is_listed(&self, item: &Item) -> bool {
        let parents_trait = item.parent.and_then(|id| self.implemented(id));
        let follows_from_its_trait = parents_trait.is_some() && item.line.contains(" fn ");
        // An extension trait that only KVSEV's own crates can name.
        let is_internal = self.implemented(item.id).is_some_and(|id| {
            (self.items.iter()).any(|it| u64::from(it.id) == id && !self.reached.contains(&it.id))
        });
        let is_unlisted = UNLISTED_TRAITS.iter().any(|name| item.line.contains(name));
        self.reached.contains(&item.id) && !follows_from_its_trait && !is_internal && !is_unlisted
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [folder, name, internal @ ..] = &arguments[..] else {
        anyhow::bail!("usage: api-lister FOLDER CRATE [INTERNAL_CRATE...]");
    };
    let name = name.replace('-', "_");
    let internal = Vec::from_iter(internal.iter().map(|it| it.replace('-', "_")));

    let mut crates = BTreeMap::new();
    let mut wanted = vec![Definition {
        kind: Value::from("module").to_string(),
        path: vec![name.clone()],
    }];
    while let Some(definition) = wanted.pop() {
        let home = &definition.path[0];
        // The crate's own items are printed first.
        let key = (*home != name, home.clone());
        let found = match crates.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Crate::read(folder.as_ref(), home)?),
        };
        let exported = found.reach(&definition)?.into_iter();
        wanted.extend(exported.filter(|it| internal.contains(&it.path[0])));
    }

    for found in crates.values() {
        for item in found.items.iter().filter(|item| found.is_listed(item)) {
            println!("{}", item.line);
        }
    }
    Ok(())
}

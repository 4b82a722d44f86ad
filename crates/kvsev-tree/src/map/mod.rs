//! The map.
//!
//! Records lie in numbered slots, each linked to the slot of the next key, and a tree of digests
//! covers the slots. Two indexes find a key's slot, and neither is believed.
//!
//! | Stored, and untrusted | Copied, then checked | Operations |
//! |---|---|---|
//! | `records`, `tree`, `hash_index`, `order`, all in `memory`; `history`, `layer`, `kept`, `shelf`; read through `version` | `leaves`, `paths`, `present` | `locate`, `read`, `range`, `prove`; `plan`, `links`, `prepare`, `climb`, `update`; `export`, `import`, `repack`, `scrub`; `hints` |

mod climb;
mod error;
mod export;
mod hash_index;
mod hashed_value;
mod hints;
mod history;
mod import;
mod join;
mod kept;
mod layer;
mod leaves;
mod links;
mod locate;
mod memory;
mod order;
mod paths;
mod pieces;
mod plan;
mod prepare;
mod present;
mod prove;
mod range;
mod read;
mod records;
mod repack;
mod scrub;
mod sha;
mod shelf;
#[cfg(feature = "danger-tamper")]
mod tamper;
#[cfg(test)]
mod tests;
mod tree;
mod unconfirmed;
mod update;
mod version;

use std::fmt;

use self::error::Fault;
pub use self::error::{Damage, PrepareError};
pub use self::export::Export;
use self::hash_index::HashIndex;
pub use self::hashed_value::HashedValue;
pub use self::hints::{Hint, Hints};
use self::history::History;
pub use self::history::{LEAST_PIN_LIMIT, Litter, Pin, Pinning};
pub use self::import::{ExportCheck, Import, pairs_in};
use self::leaves::{Content, Leaf, Leaves};
use self::order::Order;
pub use self::pieces::digest_in_lanes;
pub use self::plan::Write;
pub use self::prepare::prepare_hashed;
pub use self::prove::{MAX_RANGE_PROOF, ProveRangeError};
pub use self::range::{Page, PageLimit, Reading};
use self::records::Records;
pub use self::repack::copy_page;
pub use self::scrub::{ScrubStep, scrub};
#[cfg(feature = "danger-tamper")]
pub use self::tamper::RegionKind;
use self::tree::{Header, Node, Tree};
pub use self::unconfirmed::Unconfirmed;
pub use self::update::Update;
pub use self::version::Version;
use crate::Root;
use crate::layout::{Counts, SENTINEL};

/// An ordered map of byte strings that believes nothing it has stored.
///
/// Whatever happens to its memory, each operation gives [`Damage`], or an answer that is right
/// under the root that comes with it. The caller keeps the trusted root somewhere safe.
pub struct Map {
    tree: Tree,
    records: Records,
    hashes: HashIndex,
    order: Order,
    history: History,
}

impl Map {
    /// An empty map, whose root is [`Map::empty_root`].
    pub fn new() -> Self {
        let (header, node) = empty_tree();
        let (mut tree, mut records) = (Tree::new(), Records::new());
        tree.set_header(&header);
        tree.store(0, 0, &node);
        records.reserve(header.counts.size);
        records.clear(SENTINEL, SENTINEL);
        Self {
            tree,
            records,
            hashes: HashIndex::new(),
            order: Order::new(),
            history: History::default(),
        }
    }

    /// The root of a map that was never written to. It is computed anew, and not read from memory.
    pub fn empty_root() -> Root {
        empty_tree().0.root()
    }

    /// The bytes that the map has allocated, spare capacity included.
    pub fn memory_usage(&self) -> usize {
        size_of::<Self>()
            + self.tree.memory_usage()
            + self.records.memory_usage()
            + self.hashes.memory_usage()
            + self.order.memory_usage()
    }

    /// A copy of the header whose size is safe to loop and allocate by.
    #[inline]
    fn header(&self) -> Result<Header, Fault> {
        self.bounded(self.tree.header())
    }

    #[inline]
    fn bounded(&self, header: Header) -> Result<Header, Fault> {
        let Counts { size, live, .. } = header.counts;
        if live < size && size <= self.records.capacity() {
            Ok(header)
        } else {
            Err(Fault::Header)
        }
    }
}

/// The header and the one node of a tree that holds only the sentinel.
fn empty_tree() -> (Header, Node) {
    let mut leaves = Leaves::with_capacity(1);
    leaves.push(
        SENTINEL,
        Leaf {
            next: SENTINEL,
            content: Content::Sentinel,
        },
    );
    let mut node = Node::empty();
    node.set_child(SENTINEL, &leaves.digests()[0].1);
    let mut top = [0; 32];
    sha::digest_each([node.message()], |_, digest| top = *digest);
    (
        Header {
            counts: Counts {
                size: 1,
                live: 0,
                first_free: SENTINEL,
            },
            top,
        },
        node,
    )
}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").finish_non_exhaustive()
    }
}

//! Two places for a root that do not need a renewal, and do not survive a replay.

use kvsev_tree::{Map, Root};
use zerocopy::IntoBytes;

use super::line::{Link, launch_spec};
use super::weak::RootHolder;
use super::{Depth, Objection};
use crate::host::LabHost;
use crate::machine::RootKeeper;
use crate::random;

/// The root lies in the store's own memory.
#[derive(Clone)]
pub(super) struct Beside(Root);

impl Beside {
    pub(super) fn new() -> Self {
        Self(Map::empty_root())
    }
}

impl RootHolder for Beside {
    const DEPTH: Depth = Depth::Root;

    fn confirm(&mut self, root: Root) -> Result<(), Objection> {
        let wrong = || Objection::new("the map does not hash to the stored root");
        (root == self.0).then_some(()).ok_or_else(wrong)
    }

    fn advance(&mut self, _: Root, new: Root) -> Result<(), Objection> {
        self.0 = new;
        Ok(())
    }
}

/// The root lies in one VM, which is never replaced.
#[derive(Clone)]
pub(super) struct OneVm {
    key: [u8; 32],
    vm: Link,
}

impl OneVm {
    pub(super) fn start(host: &LabHost) -> Result<Self, Objection> {
        let holder = Self {
            key: random()?,
            vm: Link::launch(host, &launch_spec([0; 32], &[]))?,
        };
        let keeper = holder.keeper_of(Map::empty_root());
        let provisioned = host.machine().provision(holder.vm.id, keeper.as_bytes());
        provisioned.map_err(Objection::new)?;
        Ok(holder)
    }

    fn keeper_of(&self, root: Root) -> RootKeeper {
        RootKeeper {
            key: self.key,
            root: *root.as_bytes(),
        }
    }
}

impl RootHolder for OneVm {
    const DEPTH: Depth = Depth::Everything;

    fn confirm(&mut self, root: Root) -> Result<(), Objection> {
        let challenge: [u8; 16] = random()?;
        let held = self.vm.call(&challenge)? == self.keeper_of(root).confirmation(&challenge);
        let wrong = || Objection::new("the VM does not confirm the root");
        held.then_some(()).ok_or_else(wrong)
    }

    fn advance(&mut self, old: Root, new: Root) -> Result<(), Objection> {
        self.vm.call(&self.keeper_of(old).order(new.as_bytes()))?;
        self.confirm(new)
    }
}

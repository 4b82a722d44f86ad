//! Only Linux can promise that a file never shrinks, so elsewhere nothing is mapped.

use std::fs::File;

use crate::entry::Extent;

pub(super) enum Mapping {}

impl Mapping {
    pub(super) fn new(_: &File, _: u64) -> Option<Self> {
        None
    }

    pub(super) fn prefetch(&self, _: Extent) {
        match *self {}
    }

    pub(super) fn read(&self, _: Extent, _: &mut [u8]) -> Option<()> {
        match *self {}
    }

    pub(super) fn write(&self, _: Extent, _: &[u8]) -> Option<()> {
        match *self {}
    }

    pub(super) fn discard(&self, _: &File, _: u64, _: u64) -> std::io::Result<()> {
        match *self {}
    }
}

//! What a durable store remembers of the things outside its directory.

use std::time::Duration;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// This layout is stored in a durable store's files. Zeros stand for nothing.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Ties {
    /// The name of the line's witness, or if it has none, of its daemon.
    anchor: [u8; 32],
    annex: [u8; 32],
    /// For how many milliseconds the witness's word lets this line's holder read. A strict one has 1.
    interval: U64,
    /// The same for earlier holders, which this line's opening had to wait out.
    inherited: U64,
}

/// Restoring is a deliberate move, after which any anchor may take the store.
const RESTORED: [u8; 32] = [0xff; 32];

fn milliseconds(time: Duration) -> U64 {
    let rounded_up = time.as_nanos().div_ceil(1_000_000);
    u64::try_from(rounded_up).unwrap_or(u64::MAX).into()
}

impl Ties {
    pub(crate) fn anchor(&self) -> Option<[u8; 32]> {
        Some(self.anchor).filter(|name| ![[0; 32], RESTORED].contains(name))
    }

    pub(crate) fn with_anchor(self, name: Option<[u8; 32]>) -> Self {
        let anchor = name.unwrap_or_default();
        Self { anchor, ..self }
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.anchor == RESTORED
    }

    pub(crate) fn restored(self) -> Self {
        self.with_anchor(Some(RESTORED))
    }

    pub(crate) fn annex(&self) -> Option<[u8; 32]> {
        Some(self.annex).filter(|id| *id != [0; 32])
    }

    pub(crate) fn with_annex(self, id: Option<[u8; 32]>) -> Self {
        let annex = id.unwrap_or_default();
        Self { annex, ..self }
    }

    pub(crate) fn interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.interval.get())).filter(|time| !time.is_zero())
    }

    pub(crate) fn inherited(&self) -> Duration {
        Duration::from_millis(self.inherited.get())
    }

    pub(crate) fn with_intervals(self, own: Duration, inherited: Duration) -> Self {
        Self {
            interval: milliseconds(own),
            inherited: milliseconds(inherited),
            ..self
        }
    }
}

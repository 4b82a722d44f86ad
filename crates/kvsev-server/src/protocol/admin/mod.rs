//! Requests that are about the server, and not about an item.
//!
//! A new one needs a variant of [`Admin`], an arm in [`parse()`], and an arm in the connection's
//! `administer`. It runs once all earlier requests are answered, and before any later one is read.

mod parse;

pub(super) use self::parse::parse;

/// The slab class of every item.
pub(crate) const THE_CLASS: u32 = 1;

#[derive(Debug, PartialEq, Hash)]
pub(crate) enum Admin {
    Stats(StatsGroup),
    ResetStats,
    TrackPrefixes(bool),
    DumpPrefixes,
    DumpKeys(Dump),
    MemoryLimit { mebibytes: u32 },
    RefreshCertificates,
    Shutdown { mode_is_valid: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) struct Dump {
    pub(crate) form: DumpForm,
    /// Whether it asks for [`THE_CLASS`].
    pub(crate) has_items: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum DumpForm {
    /// `stats cachedump`, up to so many items unless that is 0.
    Cache(u32),
    /// `lru_crawler metadump`
    Meta,
    /// `lru_crawler mgdump`
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum StatsGroup {
    General,
    Settings,
    Slabs,
    Items,
    Sizes,
    Connections,
}

pub(crate) enum AdminReply {
    /// A line of the text protocol.
    Line(&'static str),
    Stats(Vec<(String, String)>),
    /// Whole lines of the text protocol.
    Dump(Vec<u8>),
}

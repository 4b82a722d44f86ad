//! What the parsers of every kind of file fill in.

use snp_abi::report::Report;

use crate::{Crl, Vtpm};

/// What a file turned out to be, in words that follow "found".
pub(super) type Kind = &'static str;

/// What a file holds beside a report, parsed but not yet believed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Contents {
    pub(super) report: Option<Report>,
    /// For [`Evidence::with_vtpm`](crate::Evidence::with_vtpm).
    pub vtpm: Option<Vtpm>,
    /// In DER.
    pub certificates: Vec<Vec<u8>>,
    /// The revocation lists.
    pub crls: Vec<Crl>,
    /// Each entry of a certificate table, for [`Evidence::with_table_entry`](crate::Evidence::with_table_entry).
    pub table: Vec<([u8; 16], Vec<u8>)>,
}

/// Whether `bytes` are only what a fixed-size buffer or an editor appends.
pub(super) fn is_padding(bytes: &[u8]) -> bool {
    (bytes.iter()).all(|byte| *byte == 0 || byte.is_ascii_whitespace())
}

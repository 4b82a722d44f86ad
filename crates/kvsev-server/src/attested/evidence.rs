//! What each source of reports gives.

use kvsev_wire::attested::Quote;

/// A report, and the DER certificates that came with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evidence {
    /// The report's bytes: in Azure's HCL wrapper, if there is a quote.
    pub report: Vec<u8>,
    /// A host may supply none.
    pub certificates: Vec<Vec<u8>>,
    /// Under a paravisor, this answers the question, and the report vouches for its key.
    pub quote: Option<Quote>,
}

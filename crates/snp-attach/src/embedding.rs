//! What a host in this process brings, besides itself.

use std::sync::Arc;

use snp_verify::VcekSource;

#[derive(Default)]
pub(crate) struct Embedding {
    pub(crate) pool_depth: Option<Arc<dyn Fn() -> Option<u64> + Send + Sync>>,
    pub(crate) vceks: Option<Arc<dyn VcekSource>>,
    pub(crate) why_no_kvm: Option<String>,
    pub(crate) why_no_snp: Option<String>,
}

//! Finds the path root, intermediate, leaf. Only AMD's pins and the policy can supply its root.

use snp_abi::tcb::Product;

use super::authority::{AMD_ROOTS, TrustedRoot};
use super::{Authority, Certificate, SignatureCache};
use crate::policy::TestRoot;

/// The authorities above a leaf. Both signatures have been checked, and nothing else has.
#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub(crate) root: Authority,
    /// The one that signed the leaf.
    pub(crate) intermediate: Authority,
    /// Those in the evidence that the root signed, whether or not they signed the leaf.
    pub(crate) presented: Vec<Authority>,
    /// `None` under a test root.
    pub(crate) amd_product: Option<Product>,
}

pub(crate) struct ChainBuilder<'a> {
    pub(crate) leaf: &'a Certificate,
    /// The other certificates in the evidence.
    pub(crate) supplied: &'a [Certificate],
    pub(crate) test_roots: &'a [TestRoot],
    pub(crate) signatures: &'a SignatureCache,
}

impl ChainBuilder<'_> {
    /// The chain, or in words where it breaks.
    pub(crate) fn build(&self) -> Result<Chain, String> {
        let trusted_test_roots: Vec<_> = self.trusted_test_roots().collect();
        let mut issuer_known = false;
        for trusted in AMD_ROOTS.iter().chain(&trusted_test_roots) {
            let presented = self.signed_by(&trusted.root);
            for issuer in trusted.intermediates.iter().chain(&presented) {
                if issuer.name != self.leaf.issuer {
                    continue;
                }
                issuer_known = true;
                if self.signatures.signed(issuer, &self.leaf.signed) {
                    return Ok(Chain {
                        root: trusted.root.clone(),
                        intermediate: issuer.clone(),
                        amd_product: trusted.amd_product,
                        presented,
                    });
                }
            }
        }
        let Certificate {
            subject, issuer, ..
        } = self.leaf;
        let supplied_root = self
            .supplied
            .iter()
            .find(|other| other.issuer == other.subject);
        Err(match supplied_root {
            _ if issuer_known => {
                format!("{subject} names {issuer} as its issuer, which did not sign it")
            }
            Some(root) => format!(
                "no trusted root signed {issuer}, the issuer of {subject}; the evidence offers the root {} with SHA-256 {}",
                root.subject,
                hex::encode(root.signed.fingerprint),
            ),
            None => {
                format!("no trusted root is known to have signed {issuer}, the issuer of {subject}")
            }
        })
    }

    fn trusted_test_roots(&self) -> impl Iterator<Item = TrustedRoot> {
        self.test_roots.iter().filter_map(|pin| {
            let mut known = pin.certificate.iter().chain(self.supplied);
            let root =
                known.find(|root| root.is_authority && root.signed.fingerprint == pin.sha256)?;
            Some(TrustedRoot {
                root: root.into(),
                intermediates: Vec::new(),
                amd_product: None,
            })
        })
    }

    fn signed_by(&self, root: &Authority) -> Vec<Authority> {
        self.supplied
            .iter()
            .filter(|other| {
                other.is_authority && other.issuer == root.name && other.subject != root.name
            })
            .filter(|other| self.signatures.signed(root, &other.signed))
            .map(Authority::from)
            .collect()
    }
}

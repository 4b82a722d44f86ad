//! How a store makes receipts.
//!
//! Requests that wait together are the leaves of a small hash tree, whose top the Auth VM signs.
//! Each receipt carries its own path, and learns nothing of the other requests.

use std::sync::Arc;

use auth_protocol::LineOrigin;
use sha2::{Digest as _, Sha256};
use snp_abi::report::Report;

use crate::Head;

/// SHA-256.
pub type Digest = [u8; 32];

/// The most digests between a request and the nonce that is signed.
pub const MAX_PATH: usize = 32;

const RECEIPT_REQUEST: &[u8; 16] = b"kvsev ask key v1";
const HEAD_REQUEST: &[u8; 16] = b"kvsev ask head 1";
const JOINT_REQUEST: &[u8; 16] = b"kvsev ask both 1";

/// What shows whose key signs the heads of one line.
#[derive(Clone, Debug, PartialEq)]
pub struct LineEvidence {
    /// Who started the line.
    pub origin: LineOrigin,
    /// The report of the line's first Auth VM.
    pub report: Report,
    /// Lead from the report's key to a root.
    pub certificates: Vec<Vec<u8>>,
}

/// The fields of a signed head.
#[derive(Clone, Debug, PartialEq)]
pub struct Parts {
    /// The head that is signed.
    pub head: Head,
    /// Leads from the request's digest to the nonce in the signed statement.
    pub path: Vec<Digest>,
    /// The Auth VM's, over the head and the nonce.
    pub signature: [u8; 64],
    /// Whose key that is.
    pub line: Arc<LineEvidence>,
    /// The heads just before `head`, oldest first.
    pub earlier: Vec<Head>,
}

/// Covers the key too, since one proof of absence holds for every key in its gap.
pub fn request_digest(nonce: &[u8; 32], key: Option<&[u8]>) -> Digest {
    let domain = key.map_or(HEAD_REQUEST, |_| RECEIPT_REQUEST);
    let hasher = Sha256::new_with_prefix(domain).chain_update(nonce);
    hasher.chain_update(key.unwrap_or(&[])).finalize().into()
}

/// The order of the two does not matter, so a path needs no directions.
pub fn join(a: &Digest, b: &Digest) -> Digest {
    let hasher = Sha256::new_with_prefix(JOINT_REQUEST).chain_update(a.min(b));
    hasher.chain_update(a.max(b)).finalize().into()
}

/// The nonce to which `path` leads from `request`.
pub fn joint_nonce(request: &Digest, path: &[Digest]) -> Digest {
    path.iter().fold(*request, |own, other| join(&own, other))
}

/// The nonce that stands for all `requests`, and the path from each of them to it.
pub fn share(requests: &[Digest]) -> (Digest, Vec<Vec<Digest>>) {
    match requests {
        [] => ([0; 32], Vec::new()),
        [only] => (*only, vec![Vec::new()]),
        _ => {
            let (left, right) = requests.split_at(requests.len() / 2);
            let ((left, mut paths), (right, mut more)) = (share(left), share(right));
            paths.iter_mut().for_each(|path| path.push(right));
            more.iter_mut().for_each(|path| path.push(left));
            paths.append(&mut more);
            (join(&left, &right), paths)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_leads_its_own_request_to_the_joint_nonce() {
        for count in 1..=20u8 {
            let requests = Vec::from_iter((0..count).map(|n| request_digest(&[n; 32], None)));
            let (nonce, paths) = share(&requests);
            assert_eq!(paths.len(), requests.len());
            for (request, path) in requests.iter().zip(&paths) {
                assert_eq!(joint_nonce(request, path), nonce);
                assert_ne!(joint_nonce(&request_digest(&[99; 32], None), path), nonce);
                assert!(path.len() <= 5);
            }
        }
    }
}

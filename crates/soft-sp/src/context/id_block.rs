//! The check of an ID block at the end of a launch.

use ring::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use snp_abi::id_block::{IdAuth, IdBlock, PublicKey};
use snp_abi::report::{ECDSA_P384_SHA384, Signature};
use zerocopy::IntoBytes;

use super::Identity;
use crate::crypto::sha384;
use crate::{Status, require};

const UNCOMPRESSED_POINT: u8 = 4;

/// What a verified ID block says of a guest, and who signed it.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) family_id: [u8; 16],
    pub(super) image_id: [u8; 16],
    pub(super) guest_svn: u32,
    pub(super) id_key_digest: Option<[u8; 48]>,
    pub(super) author_key_digest: Option<[u8; 48]>,
}

impl Owner {
    /// The owner of a guest that was launched without an ID block.
    pub(super) const NOBODY: Self = Self {
        family_id: [0; 16],
        image_id: [0; 16],
        guest_svn: 0,
        id_key_digest: None,
        author_key_digest: None,
    };

    pub(super) fn verify(
        launched: &Identity,
        block: &IdBlock,
        auth: &IdAuth,
        author_key: bool,
    ) -> Result<Self, Status> {
        require(
            block.measurement == launched.measurement,
            Status::BadMeasurement,
        )?;
        require(block.policy == launched.policy, Status::PolicyFailure)?;
        let known_algorithms = auth.id_key_algo == ECDSA_P384_SHA384
            && (!author_key || auth.author_key_algo == ECDSA_P384_SHA384);
        require(known_algorithms, Status::InvalidParam)?;

        let id_key_digest = signer(&auth.id_key, block.as_bytes(), &auth.id_block_signature)?;
        let author_key_digest = author_key
            .then(|| {
                signer(
                    &auth.author_key,
                    auth.id_key.as_bytes(),
                    &auth.id_key_signature,
                )
            })
            .transpose()?;
        Ok(Self {
            family_id: block.family_id,
            image_id: block.image_id,
            guest_svn: block.guest_svn.get(),
            id_key_digest: Some(id_key_digest),
            author_key_digest,
        })
    }
}

/// Returns the digest of `key`, if it signed `message`.
fn signer(key: &PublicKey, message: &[u8], signature: &Signature) -> Result<[u8; 48], Status> {
    let point = key.to_p384().ok_or(Status::BadSignature)?;
    let point = [&[UNCOMPRESSED_POINT][..], &point].concat();
    UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point)
        .verify(message, &signature.to_p384())
        .map_err(|_| Status::BadSignature)?;
    Ok(sha384(&[key.as_bytes()]))
}

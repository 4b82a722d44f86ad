//! A key in the vault as rustls's signing key.

use std::sync::Arc;

use rustls::pki_types::{SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{OtherError, SignatureAlgorithm, SignatureScheme};

use crate::{Algorithm, Error, Key};

impl Key {
    /// Lets rustls sign with a P-256 or Ed25519 key. A handshake then blocks for one call. Each
    /// connection's traffic keys stay in this process, and if the guest ends, handshakes fail.
    ///
    /// ```
    /// use kvsev_vault::{Algorithm, ClientKey, Vault};
    ///
    /// let vault = Vault::builder(&ClientKey::generate()?).start()?;
    /// let key = vault.generate(Algorithm::EcdsaP256)?.into_signing_key()?;
    /// # let chain = Vec::new();
    /// let identity = rustls::sign::CertifiedKey::new(chain, key);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_signing_key(self) -> Result<Arc<dyn SigningKey>, Error> {
        let scheme = match self.algorithm() {
            Algorithm::EcdsaP256 => SignatureScheme::ECDSA_NISTP256_SHA256,
            Algorithm::Ed25519 => SignatureScheme::ED25519,
            _ => return Err(Error::WrongPurpose),
        };
        let key = Arc::new(self);
        Ok(Arc::new(VaultSigner { key, scheme }))
    }
}

#[derive(Clone, Debug)]
struct VaultSigner {
    key: Arc<Key>,
    scheme: SignatureScheme,
}

impl SigningKey for VaultSigner {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&self.scheme)).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let algorithm = match self.scheme {
            SignatureScheme::ED25519 => alg_id::ED25519,
            _ => alg_id::ECDSA_P256,
        };
        Some(public_key_to_spki(&algorithm, self.key.public_key()?))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.scheme {
            SignatureScheme::ED25519 => SignatureAlgorithm::ED25519,
            _ => SignatureAlgorithm::ECDSA,
        }
    }
}

impl Signer for VaultSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let failed = |error: Error| rustls::Error::Other(OtherError(Arc::new(error)));
        let signature = self.key.sign(message).map_err(failed)?;
        if self.scheme == SignatureScheme::ED25519 {
            return Ok(signature.into());
        }
        let signature = p256::ecdsa::Signature::from_slice(&signature);
        let signature = signature.map_err(|_| failed(Error::Tampered))?;
        Ok(signature.to_der().as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

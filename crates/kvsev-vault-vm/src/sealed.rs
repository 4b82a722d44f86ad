//! The key schedule, and the one form in which anything secret crosses the host.
//!
//! A sealed text is a salt, a body under AES-256-GCM, and a tag. Its key is derived from the salt,
//! which is drawn afresh, so each key seals one text. There is no counter for a rewind to repeat.

use aes_gcm::aes::Aes256Enc;
use aes_gcm::{AeadInPlace, AesGcm, KeyInit, aead::consts::U12};
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::message::TAG_LEN;
pub use crate::message::{OVERHEAD, Salt};
use crate::{Entropy, Refusal};

/// A 256-bit secret.
pub type Secret = Zeroizing<[u8; 32]>;

/// Keeps the uses of one key apart. Wrapped keys depend on these numbers.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Label {
    /// Under the client's key: its share of the wrapping key.
    Share = 1,
    /// Under the client's key: the seed of an embedded software Secure Processor.
    SoftwareSp = 2,
    /// Under the first VMPCK: the vault's X25519 secret.
    Exchange = 3,
    /// Under that secret: a new key.
    NewKey = 4,
    /// Under the key that the Secure Processor derives: the wrapping key.
    Wrapping = 5,
    /// Under the wrapping key: one wrapped key.
    Wrapped = 6,
    /// Under an X25519 agreement: the client's first message.
    Hello = 7,
    /// Under an X25519 agreement: an imported key.
    Import = 8,
    /// Under the session key: a request.
    Request = 9,
    /// Under the session key: a reply.
    Reply = 10,
}

/// HMAC pads a short key with zeros. Doing so here leaves no length to refuse.
pub(crate) fn hmac(key: &[u8; 64]) -> Hmac<Sha256> {
    hmac::KeyInit::new(key.into())
}

/// HMAC-SHA-256 under `key`, over the label and the fields. Only the last may vary in length.
pub fn derive(key: &[u8; 32], label: Label, fields: &[&[u8]]) -> Secret {
    let mut padded = Zeroizing::new([0; 64]);
    padded[..key.len()].copy_from_slice(key);
    let mut mac = hmac(&padded);
    mac.update(&[label as u8]);
    fields.iter().for_each(|field| mac.update(field));
    Zeroizing::new(mac.finalize().into_bytes().into())
}

/// The HOST_DATA of the vaults that serve the client with this share.
pub fn host_data(share: &[u8; 32]) -> [u8; 32] {
    let hash = Sha256::new_with_prefix("kvsev-vault client v1");
    hash.chain_update(share).finalize().into()
}

/// The X25519 public key of a secret.
pub fn public_key(secret: &[u8; 32]) -> [u8; 32] {
    x25519_dalek::x25519(*secret, x25519_dalek::X25519_BASEPOINT_BYTES)
}

/// A buffer with room for a salt, a body and a tag.
pub struct Text<'a> {
    /// The salt.
    pub salt: &'a mut Salt,
    /// The body, which is sealed and opened in place.
    pub body: &'a mut [u8],
    tag: &'a mut [u8; TAG_LEN],
}

impl<'a> Text<'a> {
    /// Divides the whole of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Result<Self, Refusal> {
        let (salt, rest) = buffer.split_first_chunk_mut().ok_or(Refusal::Malformed)?;
        let (body, tag) = rest.split_last_chunk_mut().ok_or(Refusal::Malformed)?;
        Ok(Self { salt, body, tag })
    }

    /// Seals the body, and returns the salt that was drawn for it.
    pub fn seal(
        self,
        key: &[u8; 32],
        label: Label,
        context: &[u8],
        entropy: Entropy,
    ) -> Result<Salt, Refusal> {
        entropy(self.salt)?;
        self.encrypt(key, label, context)
    }

    /// Seals the body to an X25519 key. The salt is a public key whose secret is then forgotten, so
    /// nothing that stays with the sender opens the text.
    pub fn seal_to(
        self,
        vault: &[u8; 32],
        label: Label,
        entropy: Entropy,
    ) -> Result<Salt, Refusal> {
        let mut ephemeral = Secret::default();
        entropy(&mut *ephemeral)?;
        *self.salt = public_key(&ephemeral);
        let agreed = Secret::new(x25519_dalek::x25519(*ephemeral, *vault));
        self.encrypt(&agreed, label, vault)
    }

    /// Opens what [`seal`](Self::seal) made.
    pub fn open(self, key: &[u8; 32], label: Label, context: &[u8]) -> Result<&'a [u8], Refusal> {
        let cipher = self.cipher(key, label, context);
        let tag = (&*self.tag).into();
        let opened = cipher.decrypt_in_place_detached(&[0; 12].into(), &[], self.body, tag);
        opened.map_err(|_| Refusal::NotAuthentic)?;
        Ok(self.body)
    }

    /// Opens what [`seal_to`](Self::seal_to) made for this secret's public key.
    pub(crate) fn open_as(self, secret: &[u8; 32], label: Label) -> Result<&'a [u8], Refusal> {
        let agreed = Secret::new(x25519_dalek::x25519(*secret, *self.salt));
        self.open(&agreed, label, &public_key(secret))
    }

    fn encrypt(self, key: &[u8; 32], label: Label, context: &[u8]) -> Result<Salt, Refusal> {
        let cipher = self.cipher(key, label, context);
        let tag = cipher.encrypt_in_place_detached(&[0; 12].into(), &[], self.body);
        *self.tag = tag.map_err(|_| Refusal::Malformed)?.into();
        Ok(*self.salt)
    }

    fn cipher(&self, key: &[u8; 32], label: Label, context: &[u8]) -> AesGcm<Aes256Enc, U12> {
        AesGcm::new((&*derive(key, label, &[self.salt, context])).into())
    }
}

impl core::fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Text").finish_non_exhaustive()
    }
}

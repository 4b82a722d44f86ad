//! A handle to a key in a vault, and the calls that use one.

use std::fmt;
use std::sync::Arc;

use kvsev_vault_vm::block::Operation;
use kvsev_vault_vm::message::{NewKey, Order};

use crate::call::Data;
use crate::guest::Guest;
use crate::guests::{Guests, Held};
use crate::{Algorithm, Call, Error, Output, Protection, Seal};

/// A key in a [`Vault`](crate::Vault), which it keeps running. Dropping it erases the key.
///
/// A method that its [`Algorithm`] lacks gives [`Error::WrongPurpose`]. After any error, the data is
/// as it was.
pub struct Key {
    held: Held,
    algorithm: Algorithm,
    public: [u8; 65],
}

impl Key {
    pub(crate) fn new(vault: Arc<Guests>, guest: Arc<Guest>, key: NewKey) -> Result<Self, Error> {
        Ok(Self {
            held: Held {
                guest,
                vault,
                handle: key.handle.get(),
            },
            algorithm: (Algorithm::ALL.iter().copied())
                .find(|&it| it as u8 == key.algorithm)
                .ok_or(Error::Tampered)?,
            public: key.public,
        })
    }

    /// What the key is for.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Where this key is kept: in a guest like the one that wrapped it, if it was unwrapped.
    pub fn protection(&self) -> &Protection {
        &self.held.guest.protection
    }

    /// A signing key's public key: an uncompressed SEC 1 point for P-256, or Ed25519's 32 bytes.
    pub fn public_key(&self) -> Option<&[u8]> {
        match self.algorithm {
            Algorithm::EcdsaP256 => Some(&self.public),
            Algorithm::Ed25519 => Some(&self.public[..32]),
            _ => None,
        }
    }

    /// The key and its purpose, encrypted for [`Vault::unwrap_key`](crate::Vault::unwrap_key).
    ///
    /// It is refused with [`Error::NoLastingKeys`] where a restart of the host would lose the key.
    pub fn wrap(&self) -> Result<Vec<u8>, Error> {
        if !self.held.vault.launcher.info.has_lasting_keys {
            return Err(Error::NoLastingKeys);
        }
        self.held.guest.command(Order::Wrap, self.held.handle, &[])
    }

    /// Encrypts `data` with GCM, and authenticates it together with `associated`.
    ///
    /// The nonce is random, so seal no more than 2³² messages with one key.
    pub fn seal(&self, associated: &[u8], data: &mut [u8]) -> Result<Seal, Error> {
        match self.run(Call::seal(self, associated, data))? {
            Output::Seal(seal) => Ok(seal),
            _ => unreachable!("a call's operation decides its kind of output"),
        }
    }

    /// Decrypts `data` with GCM, if it and `associated` are authentic.
    pub fn open(&self, associated: &[u8], data: &mut [u8], seal: &Seal) -> Result<(), Error> {
        self.run(Call::open(self, associated, data, seal)).map(drop)
    }

    /// The HMAC of `data`.
    pub fn mac(&self, data: &[u8]) -> Result<[u8; 32], Error> {
        match self.run(Call::mac(self, data))? {
            Output::Mac(mac) => Ok(mac),
            _ => unreachable!("a call's operation decides its kind of output"),
        }
    }

    /// Checks an HMAC, in constant time.
    pub fn verify_mac(&self, data: &[u8], mac: &[u8; 32]) -> Result<(), Error> {
        self.run(Call::verify_mac(self, data, mac)).map(drop)
    }

    /// Signs a whole message. An ECDSA signature is `r` and then `s`, each big-endian.
    pub fn sign(&self, message: &[u8]) -> Result<[u8; 64], Error> {
        match self.run(Call::sign(self, message))? {
            Output::Signature(signature) => Ok(signature),
            _ => unreachable!("a call's operation decides its kind of output"),
        }
    }

    /// Encrypts `data` in CTR, CBC or ECB, and authenticates nothing. ECB ignores `iv`.
    pub fn hazardous_encrypt(&self, iv: &[u8; 16], data: &mut [u8]) -> Result<(), Error> {
        self.run(Call::hazardous_encrypt(self, iv, data)).map(drop)
    }

    /// Decrypts `data` in CTR, CBC or ECB, whoever made it. ECB ignores `iv`.
    pub fn hazardous_decrypt(&self, iv: &[u8; 16], data: &mut [u8]) -> Result<(), Error> {
        self.run(Call::hazardous_decrypt(self, iv, data)).map(drop)
    }

    fn run(&self, call: Call<'_>) -> Result<Output, Error> {
        let mut outcomes = Vec::with_capacity(1);
        self.held.guest.run_all(&mut [call], &mut outcomes);
        outcomes.swap_remove(0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // If the host does not deliver this, the key ends with its guest.
        let _ = self
            .held
            .guest
            .command(Order::Destroy, self.held.handle, &[]);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key")
            .field("algorithm", &self.algorithm)
            .finish_non_exhaustive()
    }
}

impl<'a> Call<'a> {
    /// As [`Key::seal`].
    pub fn seal(key: &'a Key, associated: &'a [u8], data: &'a mut [u8]) -> Self {
        let mut call = Self::new(Operation::Seal, &key.held, Data::Rewritten(data), &[]);
        call.associated = associated;
        call
    }

    /// As [`Key::open`].
    pub fn open(key: &'a Key, associated: &'a [u8], data: &'a mut [u8], seal: &Seal) -> Self {
        let mut call = Self::new(
            Operation::Open,
            &key.held,
            Data::Rewritten(data),
            &seal.nonce,
        );
        call.attachment[12..28].copy_from_slice(&seal.tag);
        call.associated = associated;
        call
    }

    /// As [`Key::mac`].
    pub fn mac(key: &'a Key, data: &'a [u8]) -> Self {
        Self::new(Operation::Mac, &key.held, Data::Read(data), &[])
    }

    /// As [`Key::verify_mac`].
    pub fn verify_mac(key: &'a Key, data: &'a [u8], mac: &[u8; 32]) -> Self {
        Self::new(Operation::VerifyMac, &key.held, Data::Read(data), mac)
    }

    /// As [`Key::sign`].
    pub fn sign(key: &'a Key, message: &'a [u8]) -> Self {
        Self::new(Operation::Sign, &key.held, Data::Read(message), &[])
    }

    /// As [`Key::hazardous_encrypt`].
    pub fn hazardous_encrypt(key: &'a Key, iv: &[u8; 16], data: &'a mut [u8]) -> Self {
        Self::new(Operation::Encrypt, &key.held, Data::Rewritten(data), iv)
    }

    /// As [`Key::hazardous_decrypt`].
    pub fn hazardous_decrypt(key: &'a Key, iv: &[u8; 16], data: &'a mut [u8]) -> Self {
        Self::new(Operation::Decrypt, &key.held, Data::Rewritten(data), iv)
    }
}

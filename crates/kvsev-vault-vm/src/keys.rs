//! The table of keys.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

use crate::message::{Material, NewKey};
use crate::{Algorithm, Entropy, Refusal};

/// The most keys in a vault at once.
pub const MAX_KEYS: usize = 1024;

pub(crate) type KeyBytes = [u8; 64];

/// A free slot is all zeros. No schedule is kept: each call expands its key on the stack.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Slot {
    handle: U64,
    key: Material,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Keys([Slot; MAX_KEYS]);

fn index_of(handle: u64) -> usize {
    usize::try_from(handle % MAX_KEYS as u64).unwrap_or_default()
}

impl Keys {
    pub(crate) fn add(&mut self, key: Material, entropy: Entropy) -> Result<NewKey, Refusal> {
        let algorithm = Algorithm::from_code(key.algorithm).ok_or(Refusal::BadKey)?;
        let public = public_key(algorithm, &key.bytes)?;
        let mut slots = (0..).zip(&mut self.0);
        let free = slots.find(|(_, slot)| slot.key.algorithm == 0);
        let (index, slot) = free.ok_or(Refusal::Full)?;

        // A counter would give an old handle to a new key after a rewind or a restart.
        let mut random = 0_u64;
        entropy(random.as_mut_bytes())?;
        let handle = U64::new(random - random % MAX_KEYS as u64 + index);
        *slot = Slot { handle, key };
        Ok(NewKey {
            handle,
            algorithm: algorithm as u8,
            public,
        })
    }

    pub(crate) fn get(&self, handle: u64) -> Result<&Material, Refusal> {
        let slot = &self.0[index_of(handle)];
        let is_it = slot.handle == handle && slot.key.algorithm != 0;
        is_it.then_some(&slot.key).ok_or(Refusal::UnknownKey)
    }

    pub(crate) fn destroy(&mut self, handle: u64) -> Result<(), Refusal> {
        self.get(handle)?;
        self.0[index_of(handle)].zero();
        Ok(())
    }
}

pub(crate) fn p256_key(key: &KeyBytes) -> Result<p256::ecdsa::SigningKey, Refusal> {
    p256::ecdsa::SigningKey::from_bytes(key[..32].into()).map_err(|_| Refusal::BadKey)
}

pub(crate) fn ed25519_key(key: &KeyBytes) -> ed25519_dalek::SigningKey {
    let [seed, _]: [[u8; 32]; 2] = zerocopy::transmute!(*key);
    ed25519_dalek::SigningKey::from_bytes(&seed)
}

/// Checks a key, and gives its public key if it has one.
fn public_key(algorithm: Algorithm, key: &KeyBytes) -> Result<[u8; 65], Refusal> {
    let mut public = [0; 65];
    match algorithm {
        Algorithm::EcdsaP256 => {
            let point = p256_key(key)?.verifying_key().to_encoded_point(false);
            public.copy_from_slice(point.as_bytes());
        }
        Algorithm::Ed25519 => {
            public[..32].copy_from_slice(ed25519_key(key).verifying_key().as_bytes())
        }
        _ => {}
    }
    Ok(public)
}

//! Runs a block's calls.
//!
//! The host can change a shared block at any time. So no cipher touches it: each byte is copied
//! out once, and only finished output is written back over it.
//!
//! To CTR, CBC, ECB and HMAC a change is only another input, so they make one pass. GCM copies all of
//! its data first. In opening, the ciphertext could otherwise change between its tag and its
//! decryption. In sealing, a tag over bytes of the host's choosing would give it forgeries, as would a
//! nonce of its choosing. Signing never takes a shared block: Ed25519 reads a message twice, and a
//! change in between reveals the key.
//!
//! The AES crates are of the generation whose AES-NI and PCLMUL code can be fixed at compile time.
//! Later ones run CPUID and need AVX, and a guest has neither.

use aes_gcm::aead::consts::{U12, U16};
use aes_gcm::aes::cipher::inout::InOutBuf;
use aes_gcm::aes::cipher::{BlockCipher, BlockDecrypt, BlockDecryptMut, BlockEncrypt};
use aes_gcm::aes::cipher::{BlockEncryptMut, InnerIvInit, KeyInit, StreamCipher};
use aes_gcm::aes::{Aes128, Aes128Enc, Aes256, Aes256Enc};
use aes_gcm::{AeadInPlace, AesGcm};
use hmac::Mac;
use snp_mailbox::{BadRange, Shared};
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use crate::Algorithm::{self, *};
use crate::block::{Entry, Operation, Place};
use crate::keys::{KeyBytes, Keys, ed25519_key, p256_key};
use crate::{Entropy, Refusal, bulk, message, sealed};

/// What a one-pass mode holds at a time. It stays in the nearest cache.
const STRIDE: usize = 4096;

impl From<BadRange> for Refusal {
    fn from(_: BadRange) -> Self {
        Self::Malformed
    }
}

pub(crate) struct Runner<'a> {
    pub(crate) keys: &'a Keys,
    pub(crate) scratch: &'a mut [u8],
    pub(crate) entropy: Entropy,
    /// Whether the block came through the sealed channel, so that only the client can have filled it.
    pub(crate) is_private: bool,
}

impl Runner<'_> {
    /// Runs the calls in the first `len` bytes of `block`. One that is refused stops no other.
    pub(crate) fn run(&mut self, block: Shared<'_>, len: usize) -> Result<(), Refusal> {
        let words = block.words().get(..len / 8).ok_or(Refusal::Malformed)?;
        let (block, mut start) = (Shared::new(words), 0);
        while start < len {
            let mut entry = Entry::new_zeroed();
            block.read(start, entry.as_mut_bytes())?;
            let lens = [entry.associated_len, entry.data_len].map(|it| it.get() as usize);
            let place = Place::new(start, lens[0], lens[1]).filter(|place| place.end <= len);
            let place = place.ok_or(Refusal::Malformed)?;
            entry.status = message::status(&self.call(block, place, lens, &mut entry));
            block.write(start, entry.as_bytes())?;
            start = place.end;
        }
        Ok(())
    }

    fn call(
        &mut self,
        block: Shared<'_>,
        place: Place,
        [associated_len, data_len]: [usize; 2],
        entry: &mut Entry,
    ) -> Result<(), Refusal> {
        use Operation::*;
        let operation = Operation::try_read_from_bytes(&[entry.operation]).ok();
        let operation = operation.ok_or(Refusal::Malformed)?;
        let key = self.keys.get(entry.handle.get())?;
        let algorithm = Algorithm::from_code(key.algorithm).ok_or(Refusal::BadKey)?;
        let (key, entropy) = (&key.bytes, self.entropy);
        let (data, rest) = self.scratch.split_at_mut(data_len);
        let call = Call {
            operation,
            block,
            place,
            data,
            associated: &mut rest[..associated_len],
            attachment: &mut entry.attachment,
        };
        match (algorithm, operation) {
            (Aes128Gcm, Seal | Open) => call.gcm::<Aes128Enc>(aes(key), entropy),
            (Aes256Gcm, Seal | Open) => call.gcm::<Aes256Enc>(aes(key), entropy),
            (HmacSha256, Mac | VerifyMac) => call.hmac(key),
            (EcdsaP256, Sign) if self.is_private => call.ecdsa(key),
            (Ed25519, Sign) if self.is_private => call.ed25519(key),
            (HazardousAes128Ctr, Encrypt | Decrypt) => call.ctr::<Aes128Enc>(aes(key)),
            (HazardousAes256Ctr, Encrypt | Decrypt) => call.ctr::<Aes256Enc>(aes(key)),
            (HazardousAes128Cbc, Encrypt | Decrypt) => call.cbc::<Aes128>(aes(key)),
            (HazardousAes256Cbc, Encrypt | Decrypt) => call.cbc::<Aes256>(aes(key)),
            (HazardousAes128Ecb, Encrypt | Decrypt) => call.ecb::<Aes128>(aes(key)),
            (HazardousAes256Ecb, Encrypt | Decrypt) => call.ecb::<Aes256>(aes(key)),
            _ => Err(Refusal::WrongPurpose),
        }
    }
}

fn aes<Aes: KeyInit>(key: &KeyBytes) -> Aes {
    Aes::new(key[..Aes::key_size()].into())
}

struct Call<'a> {
    operation: Operation,
    block: Shared<'a>,
    place: Place,
    /// Private room for the data, which is not there yet.
    data: &'a mut [u8],
    associated: &'a mut [u8],
    attachment: &'a mut [u8; 64],
}

// Each is kept out of line, so that a call's stack is only as deep as its own cipher needs.
impl Call<'_> {
    /// GCM works on a whole private copy. In the block, a host could change the ciphertext between
    /// its tag and its decryption, or have a tag computed over ciphertext of its own.
    #[inline(never)]
    fn gcm<Aes>(self, aes: Aes, entropy: Entropy) -> Result<(), Refusal>
    where
        Aes: BlockCipher<BlockSize = U16> + BlockEncrypt,
    {
        bulk::read(self.block, self.place.associated, self.associated)?;
        bulk::read(self.block, self.place.data, self.data)?;
        let gcm = AesGcm::<Aes, U12>::from(aes);
        let (nonce, tag) = self.attachment[..28].split_at_mut(12);
        if self.operation == Operation::Seal {
            // Drawn after the copy: a vault that is rewound to any point from here on has the same
            // plaintext for it.
            entropy(nonce)?;
            let made = gcm.encrypt_in_place_detached((&*nonce).into(), self.associated, self.data);
            tag.copy_from_slice(&made.map_err(|_| Refusal::Malformed)?);
        } else {
            let (nonce, tag) = ((&*nonce).into(), (&*tag).into());
            let opened = gcm.decrypt_in_place_detached(nonce, self.associated, self.data, tag);
            opened.map_err(|_| Refusal::NotAuthentic)?;
        }
        Ok(bulk::write(self.block, self.place.data, self.data)?)
    }

    #[inline(never)]
    fn hmac(mut self, key: &KeyBytes) -> Result<(), Refusal> {
        let mut mac = sealed::hmac(key);
        self.stream(|stride| mac.update(stride))?;
        let attached = &mut self.attachment[..32];
        match self.operation {
            Operation::Mac => attached.copy_from_slice(&mac.finalize().into_bytes()),
            _ => (mac.verify_slice(attached)).map_err(|_| Refusal::NotAuthentic)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn ecdsa(self, key: &KeyBytes) -> Result<(), Refusal> {
        use p256::ecdsa::{Signature, signature::Signer};
        bulk::read(self.block, self.place.data, self.data)?;
        let signature: Result<Signature, _> = p256_key(key)?.try_sign(self.data);
        let signature = signature.map_err(|_| Refusal::BadKey)?;
        self.attachment.copy_from_slice(&signature.to_bytes());
        Ok(())
    }

    /// Ed25519 reads the message twice, and a change in between would give away the key.
    #[inline(never)]
    fn ed25519(self, key: &KeyBytes) -> Result<(), Refusal> {
        use ed25519_dalek::Signer;
        bulk::read(self.block, self.place.data, self.data)?;
        *self.attachment = ed25519_key(key).sign(self.data).to_bytes();
        Ok(())
    }

    #[inline(never)]
    fn ctr<Aes>(mut self, aes: Aes) -> Result<(), Refusal>
    where
        Aes: BlockCipher<BlockSize = U16> + BlockEncrypt,
    {
        let core = ctr::CtrCore::inner_iv_init(aes, self.attachment[..16].into());
        let mut ctr = ctr::Ctr128BE::from_core(core);
        self.stream(|stride| ctr.apply_keystream(stride))
    }

    #[inline(never)]
    fn cbc<Aes>(self, aes: Aes) -> Result<(), Refusal>
    where
        Aes: BlockCipher<BlockSize = U16> + BlockEncrypt + BlockDecrypt,
    {
        let iv = self.attachment[..16].into();
        let encryptor = cbc::Encryptor::inner_iv_init(&aes, iv);
        let decryptor = cbc::Decryptor::inner_iv_init(&aes, iv);
        self.blocks(encryptor, decryptor)
    }

    #[inline(never)]
    fn ecb<Aes>(self, aes: Aes) -> Result<(), Refusal>
    where
        Aes: BlockCipher<BlockSize = U16> + BlockEncrypt + BlockDecrypt,
    {
        self.blocks(&aes, &aes)
    }

    fn blocks(
        mut self,
        mut encryptor: impl BlockEncryptMut<BlockSize = U16>,
        mut decryptor: impl BlockDecryptMut<BlockSize = U16>,
    ) -> Result<(), Refusal> {
        if !self.data.len().is_multiple_of(16) {
            return Err(Refusal::PartialBlock);
        }
        let operation = self.operation;
        self.stream(|stride| {
            let (blocks, _none) = InOutBuf::from(stride).into_chunks();
            match operation {
                Operation::Encrypt => encryptor.encrypt_blocks_inout_mut(blocks),
                _ => decryptor.decrypt_blocks_inout_mut(blocks),
            }
        })
    }

    /// One pass over the data, where it lies. A change by the host is only another input.
    fn stream(&mut self, mut step: impl FnMut(&mut [u8])) -> Result<(), Refusal> {
        let len = self.data.len();
        for done in (0..len).step_by(STRIDE) {
            let stride = &mut self.data[..STRIDE.min(len - done)];
            bulk::read(self.block, self.place.data + done, stride)?;
            step(stride);
            if matches!(self.operation, Operation::Encrypt | Operation::Decrypt) {
                bulk::write(self.block, self.place.data + done, stride)?;
            }
        }
        Ok(())
    }
}

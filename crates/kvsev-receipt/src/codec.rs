//! The one encoding of receipts and of signed heads.

use std::sync::Arc;

use kvsev_tree::{MAX_KEY_LEN, MAX_VALUE_LEN, Proof};
use kvsev_wire::issue::{LineEvidence, MAX_PATH, Parts};
use snp_verify::{MAX_CERTIFICATE_LEN, MAX_CERTIFICATES};
use zerocopy::{FromBytes, IntoBytes};

use crate::{DecodeError, Head, MAX_EARLIER_HEADS, MAX_SIGNED_HEAD_LEN, Receipt, SignedHead};

const RECEIPT: &str = "KVSEVRCT";
const SIGNED_HEAD: &str = "KVSEVHED";
const VERSION: u8 = 1;

/// Beside its value, a proof has at most two keys and two paths.
pub(crate) const MAX_PROOF_LEN: usize = MAX_VALUE_LEN + (1 << 20);

const _: () = assert!(
    MAX_EARLIER_HEADS * size_of::<Head>() + MAX_CERTIFICATES * MAX_CERTIFICATE_LEN + (1 << 16)
        <= MAX_SIGNED_HEAD_LEN
);

impl Receipt {
    /// The receipt's one encoding.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::new(RECEIPT);
        out.fixed(&self.nonce);
        out.bytes(&self.key);
        out.bytes(self.proof.as_bytes());
        out.signed_head(&self.signed)
    }

    /// Reads a receipt. This checks its form alone.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut input = Reader::new(bytes, RECEIPT)?;
        Ok(Self {
            nonce: input.fixed("nonce")?,
            key: input.bytes("key", MAX_KEY_LEN)?.to_vec(),
            proof: Proof::decode(input.bytes("proof", MAX_PROOF_LEN)?)
                .map_err(DecodeError::Proof)?,
            signed: input.signed_head()?,
        })
    }
}

impl SignedHead {
    /// The signed head's one encoding.
    pub fn encode(&self) -> Vec<u8> {
        Writer::new(SIGNED_HEAD).signed_head(self)
    }

    /// Reads a signed head. This checks its form alone.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Reader::new(bytes, SIGNED_HEAD)?.signed_head()
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn new(magic: &str) -> Self {
        Self([magic.as_bytes(), &[VERSION]].concat())
    }

    fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn count(&mut self, count: usize) {
        // Every limit is lower, so a count that does not fit is refused when it is read.
        self.fixed(&u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.fixed(bytes);
    }

    fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.count(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    fn signed_head(mut self, SignedHead(parts): &SignedHead) -> Vec<u8> {
        self.fixed(parts.head.as_ref().as_bytes());
        self.list(&parts.path, |out, digest| out.fixed(digest));
        self.fixed(&parts.signature);
        self.fixed(parts.line.origin.as_bytes());
        self.fixed(parts.line.report.as_bytes());
        self.list(&parts.line.certificates, |out, der| out.bytes(der));
        self.list(&parts.earlier, |out, head| {
            out.fixed(head.as_ref().as_bytes())
        });
        self.0
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8], magic: &'static str) -> Result<Self, DecodeError> {
        let rest = bytes.strip_prefix(magic.as_bytes());
        let mut input = Self(rest.ok_or(DecodeError::WrongKind(magic))?);
        match input.fixed("version")? {
            VERSION => Ok(input),
            other => Err(DecodeError::UnknownVersion(other)),
        }
    }

    fn fixed<T: FromBytes>(&mut self, field: &'static str) -> Result<T, DecodeError> {
        let (value, rest) =
            T::read_from_prefix(self.0).map_err(|_| DecodeError::Truncated(field))?;
        self.0 = rest;
        Ok(value)
    }

    fn count(&mut self, field: &'static str, limit: usize) -> Result<usize, DecodeError> {
        let count = u32::from_be_bytes(self.fixed(field)?) as usize;
        let too_large = DecodeError::TooLarge { field, limit };
        (count <= limit).then_some(count).ok_or(too_large)
    }

    fn bytes(&mut self, field: &'static str, limit: usize) -> Result<&'a [u8], DecodeError> {
        let len = self.count(field, limit)?;
        self.0.split_off(..len).ok_or(DecodeError::Truncated(field))
    }

    fn list<T>(
        &mut self,
        field: &'static str,
        limit: usize,
        mut read: impl FnMut(&mut Self, &'static str) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        let count = self.count(field, limit)?;
        (0..count).map(|_| read(self, field)).collect()
    }

    fn head(&mut self, field: &'static str) -> Result<Head, DecodeError> {
        self.fixed(field).map(auth_protocol::Head::into)
    }

    fn signed_head(mut self) -> Result<SignedHead, DecodeError> {
        let parts = Parts {
            head: self.head("head")?,
            path: self.list("path", MAX_PATH, Self::fixed)?,
            signature: self.fixed("signature")?,
            line: Arc::new(LineEvidence {
                origin: self.fixed("origin")?,
                report: self.fixed("report")?,
                certificates: self.list("certificates", MAX_CERTIFICATES, |input, _| {
                    Ok(input.bytes("certificate", MAX_CERTIFICATE_LEN)?.to_vec())
                })?,
            }),
            earlier: self.list("earlier heads", MAX_EARLIER_HEADS, Self::head)?,
        };
        match self.0 {
            [] => Ok(SignedHead(Box::new(parts))),
            _ => Err(DecodeError::TrailingBytes),
        }
    }
}

//! What certificates and revocation lists have in common.

use std::fmt;
use std::time::SystemTime;

use ring::signature::{ECDSA_P384_SHA384_ASN1, ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use ring::signature::{RSA_PSS_2048_8192_SHA384, RsaPublicKeyComponents};
use x509_cert::der::asn1::{BitStringRef, ObjectIdentifier, UintRef};
use x509_cert::der::oid::db::rfc5912;
use x509_cert::der::{self, Decode, Reader, SliceReader};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};

use crate::show;

/// The SHA-256 of a whole DER object.
pub(crate) type Fingerprint = [u8; 32];

pub(crate) fn sha256(bytes: &[u8]) -> Fingerprint {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}

/// X.509's signed envelope.
#[derive(Clone, Debug)]
pub(crate) struct Signed {
    /// As received. AMD's encoding is not canonical, so encoding it again would change it.
    pub(super) body: Vec<u8>,
    pub(super) algorithm: AlgorithmIdentifierOwned,
    signature: Vec<u8>,
    pub(crate) fingerprint: Fingerprint,
}

impl Signed {
    pub(super) fn parse(der: &[u8]) -> der::Result<Self> {
        let mut reader = SliceReader::new(der)?;
        let signed = reader.sequence(|fields| {
            Ok::<_, der::Error>(Self {
                body: fields.tlv_bytes()?.to_vec(),
                algorithm: fields.decode()?,
                signature: whole_bytes(fields.decode()?)?.to_vec(),
                fingerprint: sha256(der),
            })
        })?;
        reader.finish()?;
        Ok(signed)
    }

    /// The issuer's key picks the algorithm. What the object claims can only fail to match it.
    pub(super) fn is_signed_by(&self, key: &PublicKey) -> bool {
        match (key, self.algorithm.oid) {
            (
                PublicKey::Rsa {
                    modulus: n,
                    exponent: e,
                },
                rfc5912::ID_RSASSA_PSS,
            ) => RsaPublicKeyComponents { n, e }
                .verify(&RSA_PSS_2048_8192_SHA384, &self.body, &self.signature)
                .is_ok(),
            (PublicKey::P384(point), rfc5912::ECDSA_WITH_SHA_384) => {
                UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, point)
                    .verify(&self.body, &self.signature)
                    .is_ok()
            }
            _ => false,
        }
    }
}

fn whole_bytes(bits: BitStringRef<'_>) -> der::Result<&[u8]> {
    bits.as_bytes()
        .ok_or_else(|| der::Tag::BitString.value_error().into())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PublicKey {
    Rsa {
        modulus: Vec<u8>,
        exponent: Vec<u8>,
    },
    P384(Vec<u8>),
    /// Verifies nothing.
    Other,
}

impl PublicKey {
    pub(super) fn parse(info: &SubjectPublicKeyInfoOwned) -> der::Result<Self> {
        let key = whole_bytes((&info.subject_public_key).into())?;
        let parameters = info.algorithm.parameters.as_ref();
        let curve = parameters.and_then(|any| any.decode_as::<ObjectIdentifier>().ok());
        Ok(match (info.algorithm.oid, curve) {
            (rfc5912::RSA_ENCRYPTION, _) => SliceReader::new(key)?.sequence(|numbers| {
                let mut next = || UintRef::decode(numbers).map(|number| number.as_bytes().to_vec());
                Ok::<_, der::Error>(Self::Rsa {
                    modulus: next()?,
                    exponent: next()?,
                })
            })?,
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => Self::P384(key.to_vec()),
            _ => Self::Other,
        })
    }

    pub(crate) fn signed_report(&self, report: &snp_abi::report::Report) -> bool {
        let Self::P384(point) = self else {
            return false;
        };
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point)
            .verify(report.signed_bytes(), &report.signature.to_p384())
            .is_ok()
    }
}

/// The parts of a distinguished name that tell AMD's certificates apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub(crate) common: String,
    pub(crate) organization: String,
}

impl Name {
    pub(super) fn parse(name: &x509_cert::name::Name) -> der::Result<Self> {
        Ok(Self {
            common: name.common_name()?.map(String::from).unwrap_or_default(),
            organization: name.organization()?.map(String::from).unwrap_or_default(),
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show::quoted(&self.common))
    }
}

/// A span of time that includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Period {
    pub(crate) start: SystemTime,
    pub(crate) end: SystemTime,
}

impl Period {
    /// Only the start is lenient: a clock that lags must not refuse what AMD has just issued.
    pub(crate) fn includes(self, now: SystemTime, skew: std::time::Duration) -> bool {
        self.start.duration_since(now).unwrap_or_default() <= skew && now <= self.end
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "from {} to {}",
            show::time(self.start),
            show::time(self.end)
        )
    }
}

//! The test chain behind a chip's reports: a root, an intermediate and the VCEK.
//!
//! People pin the root by its SHA-256, so a seed must always give the same bytes.

use der::asn1::{BitString, Ia5StringRef, OctetString, UtcTime};
use der::oid::{AssociatedOid, ObjectIdentifier, db::rfc5912};
use der::{DateTime, Encode, Sequence};
use ring::digest::{SHA256, digest};
use ring::signature::{ECDSA_P384_SHA384_ASN1_SIGNING, KeyPair};
use snp_abi::tcb::Tcb;
use x509_cert::Version;
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, KeyUsages, SubjectKeyIdentifier};
use x509_cert::name::Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::time::{Time, Validity};

use crate::chip::{Chip, PRODUCT};
use crate::crypto::{SeededKey, derive};

const AMD_EXTENSIONS: [u32; 8] = [1, 3, 6, 1, 4, 1, 3704, 1];

const ALGORITHM: AlgorithmIdentifierOwned = AlgorithmIdentifierOwned {
    oid: rfc5912::ECDSA_WITH_SHA_384,
    parameters: None,
};

/// x509-cert's own types have private fields, and its builder needs a second stack of signers.
#[derive(Sequence)]
struct Certificate {
    contents: Contents,
    algorithm: AlgorithmIdentifierOwned,
    signature: BitString,
}

#[derive(Sequence)]
struct Contents {
    #[asn1(context_specific = "0")]
    version: Version,
    serial: SerialNumber,
    algorithm: AlgorithmIdentifierOwned,
    issuer: Name,
    validity: Validity,
    subject: Name,
    key: SubjectPublicKeyInfoOwned,
    #[asn1(context_specific = "3")]
    extensions: Vec<Extension>,
}

/// A role and its key.
type Party<'a> = (&'a str, &'a SeededKey);

/// Returns the DER certificates, leaf first. Only the leaf depends on the TCB.
pub(crate) fn issue(seed: &[u8; 32], chip: &Chip, tcb: Tcb) -> der::Result<Vec<Vec<u8>>> {
    let key = |role| {
        SeededKey::new(
            &ECDSA_P384_SHA384_ASN1_SIGNING,
            &*derive::<48>(seed, role, &[]),
        )
    };
    let root = ("root", &key("root"));
    let intermediate = ("intermediate", &key("intermediate"));
    let leaf = ("VCEK", &chip.vcek);
    Ok(vec![
        certify(leaf, vcek_extensions(chip, tcb)?, intermediate)?,
        certify(intermediate, authority(intermediate.1, 0)?, root)?,
        certify(root, authority(root.1, 1)?, root)?,
    ])
}

fn certify(
    (role, key): Party<'_>,
    extensions: Vec<Extension>,
    (issuer, issuers_key): Party<'_>,
) -> der::Result<Vec<u8>> {
    let mut serial = short_hash(key.pair.public_key().as_ref());
    serial[0] &= 0x7f;
    let new_year = |year| DateTime::new(year, 1, 1, 0, 0, 0);
    let contents = Contents {
        version: Version::V3,
        serial: SerialNumber::new(&serial)?,
        algorithm: ALGORITHM,
        issuer: name(issuer)?,
        validity: Validity::new(
            UtcTime::from_date_time(new_year(1975)?)?.into(),
            Time::GeneralTime(new_year(4096)?.into()),
        ),
        subject: name(role)?,
        key: public(key)?,
        extensions,
    };
    let certificate = Certificate {
        signature: BitString::from_bytes(issuers_key.sign(&contents.to_der()?).as_ref())?,
        algorithm: ALGORITHM,
        contents,
    };
    certificate.to_der()
}

fn name(role: &str) -> der::Result<Name> {
    format!("CN=Software SP test {role} (not AMD),O=Software SP: no hardware vouches for this")
        .parse()
}

fn public(key: &SeededKey) -> der::Result<SubjectPublicKeyInfoOwned> {
    Ok(SubjectPublicKeyInfoOwned {
        algorithm: AlgorithmIdentifierOwned {
            oid: rfc5912::ID_EC_PUBLIC_KEY,
            parameters: Some(rfc5912::SECP_384_R_1.into()),
        },
        subject_public_key: BitString::from_bytes(key.pair.public_key().as_ref())?,
    })
}

fn short_hash(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref()[..20].to_vec()
}

fn extension(extn_id: ObjectIdentifier, critical: bool, value: Vec<u8>) -> der::Result<Extension> {
    Ok(Extension {
        extn_id,
        critical,
        extn_value: OctetString::new(value)?,
    })
}

fn authority(key: &SeededKey, authorities_below: u8) -> der::Result<Vec<Extension>> {
    let usage = KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign);
    let id = OctetString::new(short_hash(&public(key)?.to_der()?))?;
    let constraints = BasicConstraints {
        ca: true,
        path_len_constraint: Some(authorities_below),
    };
    Ok(vec![
        extension(KeyUsage::OID, true, usage.to_der()?)?,
        extension(SubjectKeyIdentifier::OID, false, id.to_der()?)?,
        extension(BasicConstraints::OID, true, constraints.to_der()?)?,
    ])
}

fn vcek_extensions(chip: &Chip, tcb: Tcb) -> der::Result<Vec<Extension>> {
    let integer = |value: u8| value.to_der();
    let extensions: [(&[u32], _); _] = [
        (&[1], integer(0)),
        (&[2], Ia5StringRef::new(PRODUCT.name())?.to_der()),
        (&[3, 1], integer(tcb.bootloader)),
        (&[3, 2], integer(tcb.tee)),
        (&[3, 4], integer(0)),
        (&[3, 5], integer(0)),
        (&[3, 6], integer(0)),
        (&[3, 7], integer(0)),
        (&[3, 3], integer(tcb.snp)),
        (&[3, 8], integer(tcb.microcode)),
        // AMD writes the hardware id as raw bytes, with no DER tag.
        (&[4], Ok(chip.id.to_vec())),
    ];
    let oid = |arcs| ObjectIdentifier::from_arcs([&AMD_EXTENSIONS[..], arcs].concat());
    (extensions.into_iter())
        .map(|(arcs, value)| extension(oid(arcs)?, false, value?))
        .collect()
}

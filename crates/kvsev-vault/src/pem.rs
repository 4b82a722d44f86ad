//! Finds a private key in PEM. It wipes what it allocates, so all that it leaves is on the stack.

use p256::SecretKey;
use p256::pkcs8::der::{Decode, asn1::OctetStringRef, pem};
use p256::pkcs8::{ObjectIdentifier, PrivateKeyInfo};

use crate::Algorithm;

/// From RFC 8410.
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

const NO_KEY: &str = "there is no private key in PEM";
const UNSUPPORTED: &str = "it is not a well-formed P-256 or Ed25519 key";

pub(crate) fn private_key(file: &[u8]) -> Result<(Algorithm, [u8; 32]), &'static str> {
    let file = kvsev_pem::strict(file).map_err(|error| match error {
        kvsev_pem::Error::Block { problem, .. } => problem,
        kvsev_pem::Error::NotText => NO_KEY,
    })?;
    let section = first_private_key(file.as_bytes()).ok_or(NO_KEY)?;
    // Far more than either kind needs.
    let mut der = [0; 512];
    let (label, der) = pem::decode(section, &mut der).map_err(|_| UNSUPPORTED)?;
    let p256 = match label {
        "EC PRIVATE KEY" => SecretKey::from_sec1_der(der).ok(),
        "PRIVATE KEY" => match PrivateKeyInfo::from_der(der).map_err(|_| UNSUPPORTED)? {
            info if info.algorithm.oid == ED25519 => {
                let seed = OctetStringRef::from_der(info.private_key).ok();
                let seed = seed.and_then(|seed| seed.as_bytes().try_into().ok());
                return Ok((Algorithm::Ed25519, seed.ok_or(UNSUPPORTED)?));
            }
            info => SecretKey::try_from(info).ok(),
        },
        "ENCRYPTED PRIVATE KEY" => return Err("it is encrypted"),
        _ => None,
    };
    let scalar = p256.ok_or(UNSUPPORTED)?.to_bytes();
    Ok((Algorithm::EcdsaP256, scalar.into()))
}

/// The file may also hold certificates or curve parameters.
fn first_private_key(file: &[u8]) -> Option<&[u8]> {
    const END: &[u8] = b"PRIVATE KEY-----";
    const BEGIN: &[u8] = b"-----BEGIN ";
    let mut ends = (file.windows(END.len()).enumerate()).filter(|&(_, text)| text == END);
    let (opening, closing) = (ends.next()?.0, ends.next()?.0);
    let mut before = file[..opening].windows(BEGIN.len());
    let start = before.rposition(|text| text == BEGIN)?;
    Some(&file[start..closing + END.len()])
}

//! Roots and intermediates, whether pinned or read from a certificate.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use snp_abi::tcb::Product;

use super::pins::{FAMILIES, Pin};
use super::{Certificate, Fingerprint, Name, Period, PublicKey};

/// The organization in all of AMD's names.
pub(crate) const AMD: &str = "Advanced Micro Devices";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Authority {
    pub(crate) name: Name,
    pub(crate) serial: Vec<u8>,
    pub(crate) validity: Period,
    pub(crate) key: PublicKey,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) defect: Option<&'static str>,
}

impl From<&Certificate> for Authority {
    fn from(certificate: &Certificate) -> Self {
        Self {
            name: certificate.subject.clone(),
            serial: certificate.serial.clone(),
            validity: certificate.validity,
            key: certificate.key.clone(),
            fingerprint: certificate.signed.fingerprint,
            defect: certificate.defect,
        }
    }
}

impl From<&Pin> for Authority {
    fn from(pin: &Pin) -> Self {
        let moment = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        Self {
            name: Name {
                common: pin.common_name.into(),
                organization: AMD.into(),
            },
            serial: pin.serial.into(),
            validity: Period {
                start: moment(pin.validity.0),
                end: moment(pin.validity.1),
            },
            key: PublicKey::Rsa {
                modulus: pin.modulus.into(),
                exponent: vec![1, 0, 1],
            },
            fingerprint: pin.sha256,
            defect: None,
        }
    }
}

/// A trusted root, and the intermediates that it is known to have signed.
#[derive(Debug)]
pub(super) struct TrustedRoot {
    pub(super) root: Authority,
    pub(super) intermediates: Vec<Authority>,
    /// `None` for a test root.
    pub(super) amd_product: Option<Product>,
}

pub(super) static AMD_ROOTS: LazyLock<[TrustedRoot; 3]> = LazyLock::new(|| {
    FAMILIES.each_ref().map(|family| TrustedRoot {
        root: (&family.ark).into(),
        intermediates: vec![(&family.ask).into(), (&family.asvk).into()],
        amd_product: Some(family.product),
    })
});

#[cfg(test)]
mod tests {
    use sev::certs::snp::builtin::{genoa, milan, turin};

    use super::*;
    use crate::pki::SignatureCache;

    fn parse(pem: &[u8]) -> Certificate {
        Certificate::parse(&crate::files::certificates(pem).unwrap()[0]).unwrap()
    }

    #[test]
    fn the_pins_match_the_sev_crates_certificates() {
        let theirs = [
            (milan::ARK, milan::ASK),
            (genoa::ARK, genoa::ASK),
            (turin::ARK, turin::ASK),
        ];
        for (trusted, (ark, ask)) in AMD_ROOTS.iter().zip(theirs) {
            assert_eq!(trusted.root, (&parse(ark)).into());
            assert_eq!(trusted.intermediates[0], (&parse(ask)).into());
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn every_pin_matches_a_genuine_certificate_that_its_root_signed() {
        for trusted in AMD_ROOTS.iter() {
            let product = trusted.amd_product.unwrap().name().to_lowercase();
            let pins = [
                &trusted.root,
                &trusted.intermediates[0],
                &trusted.intermediates[1],
            ];
            for (pin, role) in pins.into_iter().zip(["ark", "ask", "asvk"]) {
                let root = env!("CARGO_MANIFEST_DIR");
                let path = format!("{root}/../../../shared/snp-vectors/roots/{product}/{role}.pem");
                let certificate = parse(&std::fs::read(path).unwrap());
                assert_eq!(*pin, (&certificate).into());
                assert!(SignatureCache::default().signed(&trusted.root, &certificate.signed));
            }
        }
    }
}

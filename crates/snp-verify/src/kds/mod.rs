//! A blocking client of AMD's key distribution service (KDS).
//!
//! The server is not trusted: what it sends is verified like any other evidence. Asking for a VCEK
//! tells it which chip you are talking to.
//!
//! A VLEK, or the VCEK of a masked chip, cannot be fetched. A download makes up to four attempts, and
//! waits as long as an HTTP 429 asks. This client is tested against a mock, and not against AMD's server.

mod cache;
mod http;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use snp_abi::report::{Report, SigningKey};
use snp_abi::tcb::{Product, Tcb};

use self::cache::Cache;
use self::http::Http;
use crate::pki::{Certificate, Chain, ChainBuilder, Leaf, SignatureCache};
use crate::policy::TestRoot;
use crate::{
    Crl, Evidence, InputError, MAX_CERTIFICATE_LEN, MAX_CRL_LEN, Policy, SourceError, VcekSource,
};

/// The address of AMD's own server.
pub const AMD_URL: &str = "https://kdsintf.amd.com";

/// AMD may revoke long before a list's next update.
const CRL_MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// A longer one could overflow a deadline.
const LONGEST_PATIENCE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Why nothing was fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    /// The report does not say what to ask for, so nothing was sent.
    #[error("cannot ask the key server: {0}")]
    CannotAsk(&'static str),
    /// No whole answer came.
    #[error("no answer from {url}")]
    #[non_exhaustive]
    Transport {
        /// What was asked for.
        url: String,
        /// The last failure.
        source: SourceError,
    },
    /// The server is limiting our rate, for longer than we would wait.
    #[error("the key server is limiting requests (HTTP 429); try again in {} s", retry_after.as_secs())]
    #[non_exhaustive]
    RateLimited {
        /// How long to wait.
        retry_after: Duration,
    },
    /// The server answered with another error.
    #[error("{url} answered HTTP {status}")]
    #[non_exhaustive]
    Status {
        /// What was asked for.
        url: String,
        /// The last status.
        status: u16,
    },
    /// The answer is not what was asked for. It was not cached.
    #[error("cannot use the answer from {url}")]
    #[non_exhaustive]
    Answer {
        /// What was asked for.
        url: String,
        /// What is wrong with it.
        source: InputError,
    },
}

/// Fetches VCEKs and revocation lists.
#[derive(Debug)]
pub struct KeyServer {
    http: Http,
    cache: Option<Cache>,
    test_roots: Vec<TestRoot>,
    supplied: Vec<Certificate>,
    signatures: SignatureCache,
}

impl KeyServer {
    /// A client of [`AMD_URL`] or of a mirror. For HTTPS, it uses the proxy that the environment names.
    pub fn new(url: &str) -> Self {
        Self {
            http: Http::new(url),
            cache: None,
            test_roots: Vec::new(),
            supplied: Vec::new(),
            signatures: SignatureCache::default(),
        }
    }

    /// Keeps answers in this folder, which it creates: a VCEK until it expires, a revocation list for a day.
    ///
    /// An answer is kept, and is taken from there, only if its signatures lead to a trusted root.
    pub fn with_cache(self, folder: impl Into<PathBuf>) -> io::Result<Self> {
        Ok(Self {
            cache: Some(Cache::create(folder.into())?),
            ..self
        })
    }

    /// Lets the cache also keep what is signed under the policy's test roots, or by a newer
    /// intermediate among these DER certificates.
    pub fn with_trust(
        mut self,
        policy: &Policy,
        certificates: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, InputError> {
        self.test_roots.extend_from_slice(&policy.test_roots);
        for der in certificates {
            self.supplied.push(Certificate::parse(der.as_ref())?);
        }
        Ok(self)
    }

    /// Sets how long one download may take, with its retries: a minute by default.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.http.patience = patience.min(LONGEST_PATIENCE);
        self
    }

    /// The DER certificate for the report's chip and reported TCB.
    pub fn vcek(&self, report: &Report) -> Result<Vec<u8>, FetchError> {
        if report.signing_key() != Some(SigningKey::Vcek) {
            return Err(FetchError::CannotAsk(
                "no VCEK signed this report, and a VLEK comes only from the host",
            ));
        }
        if report.chip_id == [0; 64] {
            return Err(FetchError::CannotAsk("the host has masked the chip's id"));
        }
        let mut fallback = Err(FetchError::CannotAsk(
            "the report's CPUID names no known product",
        ));
        for &product in report.possible_products() {
            match self.vcek_of(product, report) {
                Ok((der, leaf)) if leaf.certificate.key.signed_report(report) => return Ok(der),
                // If no key signed the report, the verifier is the one to say so.
                Ok((der, _)) => fallback = Ok(der),
                Err(
                    error @ FetchError::Status {
                        status: 400 | 404, ..
                    },
                ) => fallback = fallback.or(Err(error)),
                Err(error) => return Err(error),
            }
        }
        fallback
    }

    /// The revocation list for the product and the kind of key that the evidence claims.
    pub fn crl(&self, evidence: &Evidence) -> Result<Crl, FetchError> {
        let product = evidence.leaf.product().ok_or(FetchError::CannotAsk(
            "the certificate names no known product",
        ))?;
        let kind = evidence.leaf.kind().to_string().to_lowercase();
        let is_good = |crl: &Crl, age| {
            let root_signed = |Chain { root, .. }| self.signatures.signed(&root, &crl.signed);
            age < CRL_MAX_AGE
                && SystemTime::now() < crl.next_update()
                && (self.chain(&evidence.leaf, &evidence.others)).is_some_and(root_signed)
        };
        self.get(
            &format!("{kind}/v1/{product}/crl"),
            MAX_CRL_LEN,
            Crl::from_der,
            is_good,
        )
    }

    fn vcek_of(&self, product: Product, report: &Report) -> Result<(Vec<u8>, Leaf), FetchError> {
        let id = hex::encode(&report.chip_id[..product.hardware_id_len()]);
        let Tcb {
            fmc,
            bootloader,
            tee,
            snp,
            microcode,
            ..
        } = report.reported_tcb.decode(product);
        let fmc = if product >= Product::Turin {
            format!("fmcSPL={fmc:02}&")
        } else {
            String::new()
        };
        let query = format!(
            "{fmc}blSPL={bootloader:02}&teeSPL={tee:02}&snpSPL={snp:02}&ucodeSPL={microcode:02}"
        );
        let parse = |der: &[u8]| {
            let leaf = Leaf::new(Certificate::parse(der)?);
            if !(leaf.certifies_chip_of(report) && leaf.certifies_tcb_of(report)) {
                return Err(InputError::WrongKind {
                    expected: "the VCEK of this chip and TCB",
                    found: "another certificate".into(),
                });
            }
            Ok((der.to_vec(), leaf))
        };
        let is_good = |(_, leaf): &(_, Leaf), _| {
            // No signature covers the outer name of the algorithm, so a bent one shows only as a defect.
            leaf.certificate.defect.is_none()
                && SystemTime::now() < leaf.certificate.validity.end
                && self.chain(leaf, &self.supplied).is_some()
        };
        self.get(
            &format!("vcek/v1/{product}/{id}?{query}"),
            MAX_CERTIFICATE_LEN,
            parse,
            is_good,
        )
    }

    fn chain(&self, leaf: &Leaf, supplied: &[Certificate]) -> Option<Chain> {
        let builder = ChainBuilder {
            leaf: &leaf.certificate,
            supplied,
            test_roots: &self.test_roots,
            signatures: &self.signatures,
        };
        builder.build().ok()
    }

    /// An answer that is not good at its age is left for the verifier to refuse, and is not cached.
    fn get<T>(
        &self,
        path: &str,
        limit: usize,
        parse: impl Fn(&[u8]) -> Result<T, InputError>,
        is_good: impl Fn(&T, Duration) -> bool,
    ) -> Result<T, FetchError> {
        let url = self.http.url(path);
        let cached = self
            .cache
            .as_ref()
            .and_then(|cache| cache.load(&url, &parse));
        if let Some((value, _)) = cached.filter(|(value, age)| is_good(value, *age)) {
            return Ok(value);
        }
        let bytes = self.http.get(&url, limit)?;
        let value = parse(&bytes).map_err(|source| FetchError::Answer {
            url: url.clone(),
            source,
        })?;
        if let Some(cache) = &self.cache
            && is_good(&value, Duration::ZERO)
        {
            // A full disk costs another download later, and nothing now.
            let _ = cache.store(&url, &bytes);
        }
        Ok(value)
    }
}

impl VcekSource for KeyServer {
    fn certificates(&self, report: &Report) -> Result<Vec<Vec<u8>>, SourceError> {
        Ok(vec![self.vcek(report)?])
    }
}

//! Evidence from an Azure confidential VM. Its paravisor keeps the Secure Processor to itself, and
//! has it report on the key of a vTPM. The index and the handle are those of OpenHCL.

use std::fs::File;
use std::io;

use kvsev_wire::attested::{self as wire, Quote};
use sha2::{Digest, Sha256};
use snp_verify::Vtpm;

use super::Evidence;
use super::tpm::Tpm;

const HCL_REPORT: u32 = 0x0140_0001;
const ATTESTATION_KEY: u32 = 0x8100_0003;
/// The most that this TPM reads at once.
const CHUNK: u16 = 1024;
const TRIES: usize = 8;

pub(super) fn evidence(tpm: &mut Tpm<File>, report_data: &[u8; 64]) -> io::Result<Evidence> {
    let report = settled("HCL report", || hcl_report(tpm))?;
    let quote = settled("PCRs", || quote(tpm, wire::quote_nonce(report_data)))?;
    // The paravisor of a TDX guest fills the same index.
    Vtpm::new(&report, &quote.message, &quote.signature, &quote.pcrs).map_err(io::Error::other)?;
    Ok(Evidence {
        report,
        certificates: Vec::new(),
        quote: Some(quote),
    })
}

/// Others use the TPM between our commands. `read` gives `None` if that has spoilt its result.
fn settled<T>(what: &str, mut read: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let found = (0..TRIES).find_map(|_| read().transpose());
    let found = found.unwrap_or_else(|| Err(io::Error::other("it keeps changing")));
    found.map_err(|error| io::Error::other(format!("cannot get its {what}: {error}")))
}

/// Anyone's read at offset 0 has the paravisor make a new report, if the last is 2 seconds old.
fn hcl_report(tpm: &mut Tpm<File>) -> io::Result<Option<Vec<u8>>> {
    let (size, mut report) = (tpm.nv_size(HCL_REPORT)?, Vec::new());
    for offset in (0..size).step_by(CHUNK.into()) {
        report.extend(tpm.nv_read(HCL_REPORT, offset, CHUNK.min(size - offset))?);
    }
    // The first chunk has the report's signature, so it differs after any renewal.
    let again = tpm.nv_read(HCL_REPORT, 1, CHUNK.min(size).saturating_sub(1))?;
    Ok((report.get(1..=again.len()) == Some(&again)).then_some(report))
}

fn quote(tpm: &mut Tpm<File>, nonce: &[u8]) -> io::Result<Option<Quote>> {
    let pcrs = tpm.pcrs()?;
    let (message, signature) = tpm.quote(ATTESTATION_KEY, nonce)?;
    // A quote ends with the digest of its PCRs.
    let agrees = message.ends_with(&Sha256::digest(pcrs.as_flattened()));
    Ok(agrees.then_some(Quote {
        message,
        signature,
        pcrs,
    }))
}

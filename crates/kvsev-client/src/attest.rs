//! Asks the server for evidence, and judges it.

use std::sync::Arc;
use std::time::SystemTime;

use kvsev_wire::attested::{Reply, Request, SMALL_FRAME, Stage, quote_nonce};
use snp_abi::launch::{LaunchDigest, PageType};
use snp_verify::{Crl, InputError, Policy, Report, VcekSource, VerifiedReport, Verifier, Vtpm};
use zerocopy::FromBytes;

use crate::error::Error;
use crate::link::{Link, unexpected_reply};

const NO_PCRS: &str = "its evidence comes from a vTPM, and the policy names no PCRs. Its measurement \
    covers only the cloud's firmware, which any tenant can run";

/// What the program at the other end of a link has proved.
pub(crate) struct Attested {
    pub(crate) report: VerifiedReport,
    pub(crate) stage: Stage,
    pub(crate) store_id: [u8; 32],
}

#[expect(clippy::large_enum_variant, reason = "one is made for each connection")]
enum Offered {
    Report(Report, Vec<Vec<u8>>),
    Vtpm(Box<Vtpm>),
}

pub(crate) async fn attest(
    link: &mut Link,
    wanted: Stage,
    policy: &Policy,
    vceks: Option<&Arc<dyn VcekSource>>,
    crls: &[Crl],
) -> Result<Attested, Error> {
    let frame = link.call(&Request::Evidence.encode(), SMALL_FRAME).await?;
    let (stage, store_id, offered) = read(&frame)?;
    let is_waiting = stage == Stage::AwaitingOwner;
    if is_waiting != (wanted == Stage::AwaitingOwner) {
        return Err(Error::Server(match is_waiting {
            true => "it is still waiting for its owner's keys".into(),
            false => "it already has its keys".into(),
        }));
    }

    let mut binding = link.report_data(stage, &store_id)?;
    if let Offered::Vtpm(_) = offered {
        if !policy.names_pcrs() && !policy.allows_any_guest() {
            return Err(Error::untrusted(NO_PCRS));
        }
        let quoted = quote_nonce(&binding).len();
        binding[quoted..].fill(0);
    }
    let bound = or_software_server(policy.clone()).report_data(binding);
    let (vceks, crls) = (vceks.cloned(), crls.to_vec());
    // A source may read the disk, or ask AMD.
    let verdict = tokio::task::spawn_blocking(move || {
        let (verifier, source, now) = (Verifier::new(), vceks.as_deref(), SystemTime::now());
        match offered {
            Offered::Report(report, mut supplied) => {
                verifier.verify_with_source(&report, &mut supplied, source, &bound, &crls, now)
            }
            Offered::Vtpm(vtpm) => {
                verifier.verify_vtpm_with_source(&vtpm, &mut Vec::new(), source, &bound, &crls, now)
            }
        }
    });
    let report = (verdict.await.map_err(Error::untrusted)?).map_err(Error::untrusted)?;
    Ok(Attested {
        report,
        stage,
        store_id,
    })
}

fn read(frame: &[u8]) -> Result<(Stage, [u8; 32], Offered), Error> {
    match Reply::decode(frame) {
        Some(Reply::Evidence {
            stage,
            store_id,
            report,
            certificates,
        }) => {
            let found = report.len();
            let report = Report::read_from_bytes(report)
                .map_err(|_| Error::untrusted(InputError::ReportLength { found }))?;
            let supplied = certificates.into_iter().map(<[u8]>::to_vec).collect();
            Ok((stage, store_id, Offered::Report(report, supplied)))
        }
        Some(Reply::VtpmEvidence {
            stage,
            store_id,
            hcl_report,
            quote,
        }) => {
            let vtpm = Vtpm::new(hcl_report, &quote.message, &quote.signature, &quote.pcrs);
            let vtpm = vtpm.map_err(Error::untrusted)?.into();
            Ok((stage, store_id, Offered::Vtpm(vtpm)))
        }
        _ => Err(unexpected_reply()),
    }
}

/// A test root with no measurement stands for a server's own software SP. That measures one secrets
/// page and no code, so no guest on hardware can report the same.
fn or_software_server(policy: Policy) -> Policy {
    if !policy.names_test_root() || policy.names_measurement() || policy.allows_any_guest() {
        return policy;
    }
    let mut launch = LaunchDigest::new();
    launch.update(PageType::Secrets, 0, &[0; 4096]);
    policy.allow_measurement(launch.finish())
}

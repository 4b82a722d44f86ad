//! MSG_REPORT_REQ.

use snp_abi::message::{ReportRequest, ReportResponse};
use snp_abi::report::{ECDSA_P384_SHA384, NO_MIGRATION_AGENT, Report};
use zerocopy::FromZeros;

use super::opened::Request;
use crate::chip::{CPUID, FIRMWARE, PRODUCT};
use crate::{Status, require};

const REPORT_VERSION: u32 = 5;
const REPORT_SIZE: u32 = 1184;

pub(super) fn answer(request: &Request<'_>, asked: &ReportRequest) -> ReportResponse {
    let mut response = ReportResponse::new_zeroed();
    response.size.set(REPORT_SIZE);
    match check(request, asked) {
        Ok(()) => response.report = signed_report(request, asked),
        Err(status) => response.status.set(status.code()),
    }
    response
}

fn check(request: &Request<'_>, asked: &ReportRequest) -> Result<(), Status> {
    let key_select = asked.key_select.get();
    require(
        asked.reserved == [0; 24] && key_select >> 2 == 0,
        Status::InvalidParam,
    )?;
    let may_use_vcek = matches!(
        key_select,
        ReportRequest::SIGNER_ANY | ReportRequest::SIGNER_VCEK
    );
    require(may_use_vcek, Status::InvalidKey)?;
    request.check_vmpl(asked.vmpl.get())
}

fn signed_report(request: &Request<'_>, asked: &ReportRequest) -> Report {
    let Request {
        platform, guest, ..
    } = request;
    let (config, owner) = (&platform.config, &guest.owner);
    let [cpuid_fam_id, cpuid_mod_id, cpuid_step] = CPUID;
    let mut report = Report {
        version: REPORT_VERSION.into(),
        guest_svn: owner.guest_svn.into(),
        policy: guest.policy,
        family_id: owner.family_id,
        image_id: owner.image_id,
        vmpl: asked.vmpl,
        signature_algo: ECDSA_P384_SHA384.into(),
        current_tcb: config.current_tcb.encode(PRODUCT),
        platform_info: config.platform_info,
        key_info: u32::from(owner.author_key_digest.is_some()).into(),
        report_data: asked.report_data,
        measurement: guest.measurement,
        host_data: guest.host_data,
        id_key_digest: owner.id_key_digest.unwrap_or([0; 48]),
        author_key_digest: owner.author_key_digest.unwrap_or([0; 48]),
        report_id: guest.report_id,
        report_id_ma: guest.agent.unwrap_or(NO_MIGRATION_AGENT),
        reported_tcb: config.committed_tcb.encode(PRODUCT),
        cpuid_fam_id,
        cpuid_mod_id,
        cpuid_step,
        chip_id: platform.chip.id,
        committed_tcb: config.committed_tcb.encode(PRODUCT),
        current_firmware: FIRMWARE,
        committed_firmware: FIRMWARE,
        launch_tcb: guest.launch_tcb.encode(PRODUCT),
        ..Report::new_zeroed()
    };
    report.signature = platform.chip.sign(report.signed_bytes());
    report
}

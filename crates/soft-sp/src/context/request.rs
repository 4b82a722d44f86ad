//! SNP_GUEST_REQUEST: the envelope around every guest message.

use snp_abi::PAGE_SIZE;
use snp_abi::message::{
    self, DecommissionRequest, DecommissionResponse, HEADER_LEN, Header, MESSAGE_VERSION,
    MessageError, MessageType,
};
use zerocopy::{FromZeros, IntoBytes};
use zeroize::Zeroizing;

use super::opened::Request;
use super::{Context, GuestState, derived_key, report};
use crate::{Status, require, timing};

impl Context {
    /// SNP_GUEST_REQUEST: answers the sealed message at the start of `request`.
    ///
    /// Writes the sealed response to the start of `response`, and returns its length. An error is
    /// the command's status, which only the host sees: the request's number is then not used up.
    /// A mistake in a request's payload is no error here, but a status inside the response.
    pub fn guest_request(&self, request: &[u8], response: &mut [u8]) -> Result<usize, Status> {
        let mut page = [0; PAGE_SIZE];
        let len = request.len().min(PAGE_SIZE);
        page[..len].copy_from_slice(&request[..len]);
        let header = Header::parse(&page[..len]).cloned();

        let is_report = |header: &Header| header.kind == MessageType::ReportRequest as u8;
        let cost = if header.as_ref().is_ok_and(is_report) {
            timing::REPORT
        } else {
            timing::OTHER
        };
        self.platform().queue.run(cost);

        let guest = self.guest_in(GuestState::Running)?.identity.clone();
        let header = header.map_err(envelope_status)?;
        let vmpck = guest
            .vmpck
            .get(usize::from(header.vmpck_id))
            .ok_or(Status::InvalidParam)?;
        let mut subject = [0; 32];
        subject.copy_from_slice(
            &page[DecommissionRequest::SUBJECT_OFFSET..DecommissionRequest::WIRE_LEN],
        );
        let (_, payload) = message::open_any(vmpck, &mut page[..len]).map_err(envelope_status)?;
        self.with_count(&header, |_| ())?;

        let request = Request {
            platform: self.platform(),
            guest: &guest,
            vmpck_id: header.vmpck_id,
            payload,
        };
        require(header.version == MESSAGE_VERSION, Status::InvalidParam)?;
        let (kind, answer) = answer(header.kind, &request, subject)?;
        let answer = Zeroizing::new(answer);
        require(
            HEADER_LEN + answer.len() <= response.len(),
            Status::InvalidParam,
        )?;

        // No lock was held meanwhile. Checking again lets only one answer be sealed for a number,
        // and none for a guest that has been decommissioned.
        let sequence = self.with_count(&header, |count| {
            *count += 2;
            *count
        })?;
        message::seal(vmpck, header.vmpck_id, sequence, kind, &answer, response)
            .map_err(envelope_status)
    }

    /// Runs `action` on the message count of the header's VMPCK, if the header has the next number.
    fn with_count<T>(
        &self,
        header: &Header,
        action: impl FnOnce(&mut u64) -> T,
    ) -> Result<T, Status> {
        let mut guest = self.guest()?;
        let count = &mut guest.message_counts[usize::from(header.vmpck_id)];
        let is_next = count.checked_add(2).is_some() && header.sequence == *count + 1;
        require(is_next, Status::AeadOverflow)?;
        Ok(action(count))
    }
}

fn envelope_status(error: MessageError) -> Status {
    match error {
        MessageError::Forged => Status::BadMeasurement,
        _ => Status::InvalidParam,
    }
}

fn answer(
    kind: u8,
    request: &Request<'_>,
    subject: [u8; 32],
) -> Result<(MessageType, Vec<u8>), Status> {
    const KEY: u8 = MessageType::KeyRequest as u8;
    const REPORT: u8 = MessageType::ReportRequest as u8;
    const DECOMMISSION: u8 = MessageType::DecommissionRequest as u8;
    Ok(match kind {
        KEY => {
            let response = derived_key::answer(request, &request.parse()?);
            (MessageType::KeyResponse, response.as_bytes().into())
        }
        REPORT => {
            let response = report::answer(request, &request.parse()?);
            (MessageType::ReportResponse, response.as_bytes().into())
        }
        DECOMMISSION if request.platform.config.proves_decommission => {
            let response = whether_gone(request, subject);
            (
                MessageType::DecommissionResponse,
                response.as_bytes().into(),
            )
        }
        _ => return Err(Status::InvalidParam),
    })
}

fn whether_gone(request: &Request<'_>, subject: [u8; 32]) -> DecommissionResponse {
    let mut response = DecommissionResponse::new_zeroed();
    if request.payload == DecommissionRequest::new().as_bytes() {
        response.own_report_id = request.guest.report_id;
        response.subject_report_id = subject;
        response.gone = (!request.platform.report_ids.lock().contains(&subject)).into();
    } else {
        response.status.set(Status::InvalidParam.code());
    }
    response
}

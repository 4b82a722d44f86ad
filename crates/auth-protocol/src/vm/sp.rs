//! An Auth VM's requests to the Secure Processor.
//!
//! The sequence number is the GCM nonce, and a rewound VM uses it again. That is safe because each
//! number has one possible plaintext, which the launch fixes:
//!
//! | Number   | First VM                   | Attested successor         | Other successor            |
//! |----------|----------------------------|----------------------------|----------------------------|
//! | 1        | a report over its own keys | a report over its own keys | the key for the given TCB  |
//! | 3        | the key for its TCB        | the key for the given TCB  | is my predecessor gone?    |
//! | 5 and up | nothing                    | is my predecessor gone?    | the same question          |
//!
//! The question is a constant: the predecessor's id goes beside it, in the clear.

use snp_abi::message::{
    self, DecommissionRequest, DecommissionResponse, HEADER_LEN, KeyRequest, KeyResponse,
    MessageType, ReportRequest, ReportResponse,
};
use snp_abi::{report::Report, status::SUCCESS, tcb::RawTcb};
use snp_payload::SpPort;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U64};
use zeroize::Zeroize;

use crate::keys::Key;
use crate::message::Refusal;

const VMPCK_ID: u8 = 0;
const LONGEST_REQUEST: usize = HEADER_LEN + size_of::<ReportRequest>();
const LONGEST_RESPONSE: usize = HEADER_LEN + size_of::<ReportResponse>();

#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct SpChannel {
    vmpck: Key,
    sequence: U64,
}

impl SpChannel {
    pub(super) fn new(vmpck: Key) -> Self {
        Self {
            vmpck,
            sequence: 1.into(),
        }
    }

    pub(super) fn report(
        &mut self,
        port: &mut dyn SpPort,
        report_data: [u8; 64],
    ) -> Result<Report, Refusal> {
        let kinds = (MessageType::ReportRequest, MessageType::ReportResponse);
        self.ask(port, kinds, ReportRequest::new(report_data).as_bytes(), &[])
            .filter(|response: &ReportResponse| response.status == SUCCESS)
            .map(|response| response.report)
            .ok_or(Refusal::NoSecureProcessor)
    }

    /// The key of this chip, image, policy and HOST_DATA, which firmware below `tcb` cannot derive.
    pub(super) fn derived_key(
        &mut self,
        port: &mut dyn SpPort,
        tcb: RawTcb,
    ) -> Result<Key, Refusal> {
        let fields = KeyRequest::FIELD_MEASUREMENT
            | KeyRequest::FIELD_POLICY
            | KeyRequest::FIELD_TCB_VERSION;
        let request = KeyRequest {
            tcb_version: tcb,
            ..KeyRequest::new(KeyRequest::ROOT_VCEK, fields)
        };
        let kinds = (MessageType::KeyRequest, MessageType::KeyResponse);
        self.ask(port, kinds, request.as_bytes(), &[])
            .filter(|response: &KeyResponse| response.status == SUCCESS)
            .map(|response| Key(response.key))
            .ok_or(Refusal::NoSecureProcessor)
    }

    /// Returns this VM's own REPORT_ID, if the VM named `predecessor` no longer exists.
    pub(super) fn prove_gone(
        &mut self,
        port: &mut dyn SpPort,
        predecessor: &[u8; 32],
    ) -> Result<[u8; 32], Refusal> {
        let kinds = (
            MessageType::DecommissionRequest,
            MessageType::DecommissionResponse,
        );
        let response: DecommissionResponse = self
            .ask(
                port,
                kinds,
                DecommissionRequest::new().as_bytes(),
                predecessor,
            )
            .ok_or(Refusal::NoSecureProcessor)?;
        response
            .proves_gone(predecessor)
            .then_some(response.own_report_id)
            .ok_or(Refusal::PredecessorAlive)
    }

    /// Sends `payload` sealed, followed by `in_clear`. Only a genuine response moves the sequence.
    fn ask<Response: FromBytes>(
        &mut self,
        port: &mut dyn SpPort,
        (request_kind, response_kind): (MessageType, MessageType),
        payload: &[u8],
        in_clear: &[u8],
    ) -> Option<Response> {
        let (key, sequence) = (&self.vmpck.0, self.sequence.get());
        let next_sequence = sequence.checked_add(2)?;

        let mut request = [0; LONGEST_REQUEST];
        let sealed_len =
            message::seal(key, VMPCK_ID, sequence, request_kind, payload, &mut request).ok()?;
        let request = request.get_mut(..sealed_len + in_clear.len())?;
        request.get_mut(sealed_len..)?.copy_from_slice(in_clear);

        let mut buffer = [0; LONGEST_RESPONSE];
        let sealed = buffer.get_mut(..HEADER_LEN + size_of::<Response>())?;
        port.exchange(request, sealed).ok()?;
        let opened = message::open(key, VMPCK_ID, sequence + 1, response_kind, sealed).ok()?;
        let response = Response::read_from_bytes(opened).ok();
        sealed.zeroize();
        self.sequence = next_sequence.into();
        response
    }
}

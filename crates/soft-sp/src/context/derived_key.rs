//! MSG_KEY_REQ. Keys depend on what they depend on in AMD's firmware, though their bytes differ.

use snp_abi::message::{KeyRequest, KeyResponse};
use zerocopy::{FromZeros, IntoBytes};

use super::opened::Request;
use crate::chip::PRODUCT;
use crate::crypto::{self, Secret};
use crate::{Status, require};

const ROOT_BITS: u32 = 3;
const FIELD_BITS: u32 = 6;

pub(super) fn answer(request: &Request<'_>, asked: &KeyRequest) -> KeyResponse {
    let mut response = KeyResponse::new_zeroed();
    match derive(request, asked) {
        Ok(key) => response.key = *key,
        Err(status) => response.status.set(status.code()),
    }
    response
}

fn derive(request: &Request<'_>, asked: &KeyRequest) -> Result<Secret<32>, Status> {
    let Request {
        platform, guest, ..
    } = request;
    let owner = &guest.owner;
    let (root, fields) = (asked.root_key_select.get(), asked.guest_field_select.get());
    let selected = |field: u64| fields & field != 0;

    require(
        root >> ROOT_BITS == 0 && asked.reserved == 0,
        Status::InvalidParam,
    )?;
    let from_vmrk = root & KeyRequest::ROOT_VMRK != 0;
    let from_vcek = matches!(root, KeyRequest::ROOT_VLEK_OR_VCEK | KeyRequest::ROOT_VCEK);
    require(from_vmrk || from_vcek, Status::InvalidKey)?;
    request.check_vmpl(asked.vmpl.get())?;
    require(fields >> FIELD_BITS == 0, Status::InvalidParam)?;

    let mut tcb = platform.config.committed_tcb;
    if selected(KeyRequest::FIELD_TCB_VERSION) {
        let wanted = asked.tcb_version.decode(PRODUCT);
        let has_no_reserved_bytes = wanted.encode(PRODUCT) == asked.tcb_version;
        require(
            has_no_reserved_bytes && tcb.at_least(wanted),
            Status::InvalidParam,
        )?;
        tcb = wanted;
    }
    if selected(KeyRequest::FIELD_GUEST_SVN) {
        require(
            asked.guest_svn.get() <= owner.guest_svn,
            Status::InvalidParam,
        )?;
    }

    let root_key = if from_vmrk {
        guest.vmrk.clone()
    } else {
        platform.chip.root_key(tcb.encode(PRODUCT))
    };
    let (signer_kind, signer) = match (owner.author_key_digest, owner.id_key_digest) {
        (Some(author_key), _) => (2, author_key),
        (None, Some(id_key)) => (1, id_key),
        (None, None) => (0, [0; 48]),
    };
    let kinds = [from_vmrk.into(), signer_kind];
    let mut mixed: Vec<&[u8]> = vec![
        &kinds,
        asked.guest_field_select.as_bytes(),
        asked.vmpl.as_bytes(),
        &guest.host_data,
        &signer,
    ];
    let optional: [(u64, &[u8]); _] = [
        (KeyRequest::FIELD_POLICY, guest.policy.as_bytes()),
        (KeyRequest::FIELD_IMAGE_ID, &owner.image_id),
        (KeyRequest::FIELD_FAMILY_ID, &owner.family_id),
        (KeyRequest::FIELD_MEASUREMENT, &guest.measurement),
        (KeyRequest::FIELD_GUEST_SVN, asked.guest_svn.as_bytes()),
        (KeyRequest::FIELD_TCB_VERSION, asked.tcb_version.as_bytes()),
    ];
    mixed.extend(
        optional
            .iter()
            .filter(|(field, _)| selected(*field))
            .map(|(_, value)| value),
    );
    Ok(crypto::derive(&*root_key, "guest key", &mixed))
}

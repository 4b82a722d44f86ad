//! Writes receipts as `docs/spec/proofs.md` specifies them, without the crate's encoder.

use std::time::SystemTime;

use auth_protocol::LineOrigin;
use ed25519_dalek::{Signer, SigningKey};
use kvsev_receipt::{Checker, Head, Policy, Receipt, Refusal};
use kvsev_tree::{Map, Write};
use sha2::{Digest, Sha256};
use snp_abi::launch::PageType;
use snp_abi::message::{MessageType, ReportRequest, ReportResponse, open, seal};
use snp_abi::{policy::GuestPolicy, report::Report, secrets::SecretsPage};
use soft_sp::SoftSp;
use zerocopy::{FromBytes, IntoBytes};

pub(crate) const NONCE: [u8; 32] = [5; 32];
pub(crate) const ORIGIN: LineOrigin = LineOrigin {
    owner: [1; 32],
    fresh: [2; 32],
};

#[derive(Clone)]
pub(crate) struct Scene {
    sp: SoftSp,
    pub(crate) guest_policy: GuestPolicy,
    pub(crate) host_data: [u8; 32],
    pub(crate) attested_key: SigningKey,
    pub(crate) signer: SigningKey,
    pub(crate) origin: LineOrigin,
    pub(crate) certificates: Vec<Vec<u8>>,
    /// Oldest first. The last is signed.
    pub(crate) heads: Vec<auth_protocol::Head>,
    pub(crate) key: Vec<u8>,
    pub(crate) proof: Vec<u8>,
    pub(crate) nonce: [u8; 32],
    pub(crate) signed_nonce: [u8; 32],
    pub(crate) signed_key: Vec<u8>,
}

/// The root of a map in which `motd` holds `value`, and the proof for `key`.
pub(crate) fn proved(key: &[u8], value: &[u8]) -> ([u8; 32], Vec<u8>) {
    let mut map = Map::new();
    let write = Write {
        key: b"motd",
        value: Some(value),
    };
    let update = map.prepare(&[write]).unwrap();
    let root = update.new_root();
    map.apply(update);
    let proof = map.prove(key).unwrap().confirm(&root).unwrap();
    (*root.as_bytes(), proof.encode())
}

impl Scene {
    /// Epochs 0 to 3, of which 2 starts the second line.
    pub(crate) fn about(key: &[u8]) -> Self {
        let (root, proof) = proved(key, b"hello");
        let mut heads = vec![auth_protocol::Head::first(ORIGIN.store_id(), [0; 32])];
        heads.extend(heads[0].renewed([1; 32]));
        heads.extend(heads[1].reopened());
        heads.extend(heads[2].renewed(root));
        let (sp, signer) = (SoftSp::new(), SigningKey::from_bytes(&[3; 32]));
        Self {
            guest_policy: GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT,
            host_data: ORIGIN.host_data(),
            attested_key: signer.clone(),
            signer,
            origin: ORIGIN,
            certificates: sp.certificates().to_vec(),
            sp,
            heads,
            key: key.into(),
            proof,
            nonce: NONCE,
            signed_nonce: NONCE,
            signed_key: key.into(),
        }
    }

    pub(crate) fn head(&self, index: usize) -> Head {
        hex::encode(self.heads[index].as_bytes()).parse().unwrap()
    }

    pub(crate) fn report(&self) -> Report {
        let mut guest = self.sp.start_guest(self.guest_policy).unwrap();
        let mut secrets = [0; 4096];
        let updated = guest.launch_update(PageType::Secrets, 0x2000, &mut secrets);
        updated.unwrap();
        guest.launch_finish(self.host_data).unwrap();
        let vmpck = SecretsPage::ref_from_bytes(&secrets).unwrap().vmpck[0];

        let keys = [[0; 32], self.attested_key.verifying_key().to_bytes()];
        let ask = ReportRequest::new(zerocopy::transmute!(keys));
        let (mut request, mut response) = ([0; 4096], [0; 4096]);
        let kind = MessageType::ReportRequest;
        seal(&vmpck, 0, 1, kind, ask.as_bytes(), &mut request).unwrap();
        guest.guest_request(&request, &mut response).unwrap();
        let payload = open(&vmpck, 0, 2, MessageType::ReportResponse, &mut response).unwrap();
        ReportResponse::read_from_bytes(payload).unwrap().report
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let hash = |parts: &[&[u8]]| <[u8; 32]>::from(Sha256::digest(parts.concat()));
        let count = |n: usize| u32::try_from(n).unwrap().to_be_bytes();
        let sized = |bytes: &Vec<u8>| [&count(bytes.len())[..], bytes].concat();

        let request = hash(&[b"kvsev ask key v1", &self.signed_nonce, &self.signed_key]);
        let other = [0x80; 32];
        let joint = hash(&[
            b"kvsev ask both 1",
            &request.min(other),
            &request.max(other),
        ]);
        let (head, earlier) = self.heads.split_last().unwrap();
        let statement = [&b"kvsev receipt v1"[..], head.as_bytes(), &joint].concat();
        [
            &b"KVSEVRCT\x01"[..],
            &self.nonce,
            &sized(&self.key),
            &sized(&self.proof),
            head.as_bytes(),
            &count(1),
            &other,
            &self.signer.sign(&statement).to_bytes(),
            self.origin.as_bytes(),
            self.report().as_bytes(),
            &count(self.certificates.len()),
            &Vec::from_iter(self.certificates.iter().flat_map(sized)),
            &count(earlier.len()),
            earlier.as_bytes(),
        ]
        .concat()
    }

    pub(crate) fn trusting_the_sp(&self, policy: Policy) -> Policy {
        policy.danger().trust_test_root(&self.sp.certificates()[2])
    }

    pub(crate) fn policy(&self) -> Policy {
        self.trusting_the_sp(Policy::standard().measurement(self.report().measurement))
    }

    pub(crate) fn checker(&self) -> Checker {
        Checker::new(ORIGIN.store_id()).policy(self.policy())
    }

    pub(crate) fn verdict(&self, checker: &Checker) -> Result<Option<Vec<u8>>, Refusal> {
        let receipt = Receipt::decode(&self.encode()).unwrap();
        let verified = checker.check(&receipt, &self.key, &NONCE, SystemTime::now())?;
        Ok(verified.value().map(<[u8]>::to_vec))
    }
}
